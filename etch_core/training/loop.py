"""The training loop: for a set time, with the learning rate following the clock."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from etch_core.errors import InputError
from etch_core.networks.device import has_fast_bfloat16
from etch_core.networks.fast.network import FastNetwork
from etch_core.training.examples import Example
from etch_core.training.fast import BATCH, FastLessons
from etch_core.training.optimiser import Optimiser
from etch_core.training.parallel import Team
from etch_core.training.progress import Checkpoints, CurvePoint, pack, unpack

LEARNING_RATE = 4e-3
FINE_TUNING_RATE = 3e-4
_WARM_UP_STEPS = 60
# The rate holds, then falls to zero over this last share of the time.
_COOL_DOWN = 0.7
_CURVE_POINTS = 200
_LONGEST_GAP_S = 120
_CHECKPOINTS = 10


@dataclass(frozen=True)
class Schedule:
    learning_rate: float
    minutes: float
    seed: int = 0

    def rate(self, step: int, seconds: float) -> float:
        return self.learning_rate * min(step / _WARM_UP_STEPS, 1, (1 - seconds / (60 * self.minutes)) / _COOL_DOWN)


def optimise(
    network: FastNetwork,
    draw: Callable[[np.random.Generator], Example],
    schedule: Schedule,
    team: Team,
    *,
    resume: bytes | None = None,
    checkpoints: Checkpoints | None = None,
    on_progress: Callable[[CurvePoint], None] = lambda _: None,
) -> list[CurvePoint]:
    """Trains the network in place. The clock starts after the first step, which compiles the kernels."""
    half = has_fast_bfloat16(team.device)
    optimiser = Optimiser(network.to(team.device).train(), torch.bfloat16 if half else torch.float32)
    curve = unpack(resume, network, optimiser) if resume else []
    step, samples, seconds = (curve[-1].step, curve[-1].samples, curve[-1].seconds) if curve else (0, 0, 0.0)
    rng = np.random.default_rng([schedule.seed, team.rank, step])
    lessons = FastLessons(network, lambda: draw(rng), rng, half)
    total_s, saved_s, started = 60 * schedule.minutes, seconds, math.nan
    recent: list[list[float]] = []
    while seconds < total_s:
        network.zero_grad()
        losses, errors_m = [], []
        for lesson in (lessons.coarse_loss, lessons.refiner_loss):
            loss, error_m = lesson()
            torch.autograd.backward(loss)
            losses.append(loss.item())
            errors_m.append(error_m)
        started = time.monotonic() - seconds if math.isnan(started) else started
        # The clock is averaged too, so that every process takes the same steps and stops at the same one.
        means = torch.tensor([sum(losses), *errors_m, time.monotonic() - started], device=team.device)
        team.average([means, *(parameter.grad for parameter in network.parameters() if parameter.grad is not None)])
        norms = [torch.nn.utils.clip_grad_norm_(stage.parameters(), 1.0, foreach=True) for stage in network.children()]
        step, samples = step + 1, samples + BATCH * team.size
        if not (means.isfinite().all() and torch.stack(norms).isfinite().all()):
            raise InputError(
                f"Training stopped at step {step}, because the loss is not finite. No model was made. "
                "Check the datasets' units and true bodies, and the weights that it started from."
            )
        optimiser.step(schedule.rate(step, seconds))

        *scores, seconds = means.tolist()
        recent.append(scores)
        since_point_s = seconds - (curve[-1].seconds if curve else 0)
        if seconds >= total_s or since_point_s >= min(total_s / _CURVE_POINTS, _LONGEST_GAP_S):
            curve.append(CurvePoint(step, samples, seconds, *np.mean(recent, axis=0).tolist()))
            recent.clear()
            if checkpoints and (seconds >= total_s or seconds - saved_s >= min(total_s / _CHECKPOINTS, _LONGEST_GAP_S)):
                checkpoints.save(step, pack(network, optimiser, curve))
                saved_s = seconds
            on_progress(curve[-1])
    return curve
