"""The training loop: for a set time or number of samples, with the learning rate following the progress."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from etch_core.errors import InputError
from etch_core.networks.device import has_fast_bfloat16
from etch_core.networks.weights import AnyNetwork
from etch_core.training.optimiser import Optimiser
from etch_core.training.parallel import Team
from etch_core.training.progress import Checkpoints, CurvePoint, pack, unpack
from etch_core.training.recipes import has_frozen_norms, lessons_for, trains_as_published

LEARNING_RATE = 4e-3
FINE_TUNING_RATE = 3e-4
_WARM_UP_STEPS = 60
# The rate holds, then falls to zero over this last share of the training.
_COOL_DOWN = 0.7
_CURVE_POINTS = 200
_LONGEST_GAP_S = 120
_CHECKPOINTS = 10


@dataclass(frozen=True)
class Schedule:
    """Training ends when either budget is spent."""

    learning_rate: float
    minutes: float = math.inf
    seed: int = 0
    samples: float = math.inf

    def spent(self, samples: int, seconds: float) -> float:
        return max(samples / self.samples, seconds / (60 * self.minutes))

    def rate(self, step: int, spent: float) -> float:
        return self.learning_rate * min(step / _WARM_UP_STEPS, 1, (1 - spent) / _COOL_DOWN)


def optimise(
    network: AnyNetwork,
    draw: Callable[[np.random.Generator], object],
    schedule: Schedule,
    team: Team,
    *,
    resume: bytes | None = None,
    checkpoints: Checkpoints | None = None,
    on_progress: Callable[[CurvePoint], None] = lambda _: None,
) -> list[CurvePoint]:
    """Trains the network in place, on its recipe's kind of example.

    The clock starts after the first step, which compiles the kernels.
    """
    half, plain = has_fast_bfloat16(team.device), trains_as_published(network)
    optimiser = Optimiser(network.to(team.device).train(), torch.bfloat16 if half else torch.float32, plain)
    rows = unpack(resume, network, optimiser) if resume else []
    step, samples, seconds = (int(rows[-1][0]), int(rows[-1][1]), rows[-1][2]) if rows else (0, 0, 0.0)
    rng = np.random.default_rng([schedule.seed, team.rank, step])
    lessons = lessons_for(network, lambda: draw(rng), rng, half)
    curve = [CurvePoint.of(row, lessons.scores) for row in rows]
    spent, started = schedule.spent(samples, seconds), math.nan
    plotted = saved = (spent, seconds)
    recent: list[list[float]] = []

    def is_due(last: tuple[float, float], times: int) -> bool:
        return spent >= 1 or spent - last[0] >= 1 / times or seconds - last[1] >= _LONGEST_GAP_S

    while spent < 1:
        if network.training and has_frozen_norms(network, spent):
            team.average([buffer for name, buffer in network.named_buffers() if ".running_" in name])
            network.eval()
        network.zero_grad()
        scores = lessons.learn()
        started = time.monotonic() - seconds if math.isnan(started) else started
        # The clock is averaged too, so that every process takes the same steps and stops at the same one.
        means = torch.tensor([*scores, time.monotonic() - started], device=team.device)
        team.average([means, *(parameter.grad for parameter in network.parameters() if parameter.grad is not None)])
        norms = [
            torch.nn.utils.get_total_norm([p.grad for p in stage.parameters() if p.grad is not None], foreach=True)
            if plain
            else torch.nn.utils.clip_grad_norm_(stage.parameters(), 1.0, foreach=True)
            for stage in network.children()
        ]
        step, samples = step + 1, samples + lessons.batch * team.size
        if not (means.isfinite().all() and torch.stack(norms).isfinite().all()):
            raise InputError(
                f"Training stopped at step {step}, because the loss is not finite. No model was made. "
                "Check the datasets' units and true bodies, and the weights that it started from."
            )
        optimiser.step(schedule.learning_rate if plain else schedule.rate(step, spent))

        *scores, seconds = means.tolist()
        recent.append(scores)
        spent = schedule.spent(samples, seconds)
        if is_due(plotted, _CURVE_POINTS):
            curve.append(CurvePoint.of([step, samples, seconds, *np.mean(recent, axis=0).tolist()], lessons.scores))
            recent.clear()
            plotted = (spent, seconds)
            if checkpoints and is_due(saved, _CHECKPOINTS):
                checkpoints.save(step, pack(network, optimiser, curve))
                saved = plotted
            on_progress(curve[-1])
    return curve
