"""Training for a set time."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from etch_core.errors import InputError
from etch_core.networks.fast.network import FastNetwork, FastSize
from etch_core.networks.weights import load_network, save_network
from etch_core.training.examples import Example, Feed, ShardSupply, Supply
from etch_core.training.fast import BATCH, FastLessons
from etch_core.training.muon import Muon

__all__ = ["CurvePoint", "Feed", "TrainingResult", "optimise", "train_network"]

LEARNING_RATE = 4e-3
FINE_TUNING_RATE = 3e-4
REPLAY_SHARE = 0.5
_WARM_UP_STEPS = 60
# The rate holds, then falls to zero over this last share of the time.
_COOL_DOWN = 0.7
_CURVE_POINTS = 200


@dataclass(frozen=True)
class CurvePoint:
    """Means over the training batches since the last point."""

    step: int
    samples: int
    seconds: float
    loss: float
    coarse_error_m: float
    refined_error_m: float


@dataclass(frozen=True)
class TrainingResult:
    weights: bytes
    curve: Sequence[CurvePoint]
    device: str


def train_network(
    feeds: Sequence[Feed],
    *,
    start: bytes | None,
    minutes: float,
    seed: int = 0,
    replay: Supply | None = None,
    on_progress: Callable[[CurvePoint], None] = lambda _: None,
) -> TrainingResult:
    """From scratch, or from the weights `start`. Half the draws come from `replay`, against forgetting.

    `etch_core.datasets.synthetic.stream.GeneratedSupply` is such a supply.
    """
    weights = np.array([feed.weight for feed in feeds], float)
    if not (len(weights) and np.isfinite(weights).all() and (weights > 0).all()):
        raise InputError(f"Training needs datasets with weights above zero, and got the weights {weights.tolist()}.")
    supplies: list[Supply] = [ShardSupply(feed) for feed in feeds]
    shares = weights / weights.sum()
    if replay is not None:
        supplies, shares = [*supplies, replay], np.append((1 - REPLAY_SHARE) * shares, REPLAY_SHARE)
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    network = FastNetwork(FastSize()) if start is None else load_network(start)
    rate = LEARNING_RATE if start is None else FINE_TUNING_RATE
    return optimise(
        network, lambda: supplies[rng.choice(len(supplies), p=shares)].draw(rng), rng, rate, minutes, on_progress
    )


def optimise(
    network: FastNetwork,
    draw: Callable[[], Example],
    rng: np.random.Generator,
    learning_rate: float,
    minutes: float,
    on_progress: Callable[[CurvePoint], None],
) -> TrainingResult:
    """Trains on the GPU if there is one. The clock starts after the first step, which compiles the kernels."""
    if not 0 < minutes < math.inf:
        raise InputError(f"Cannot train for {minutes} minutes: give a time above zero.")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    half = torch.cuda.is_bf16_supported() if device == "cuda" else torch.cpu._is_avx512_bf16_supported()
    lessons = FastLessons(network.to(device).train(), draw, rng)
    is_hidden = {
        name: name.endswith("weight") and parameter.ndim == 2 and (".blocks." in name or min(parameter.shape) >= 64)
        for name, parameter in network.named_parameters()
    }
    muon = Muon(
        [p for name, p in network.named_parameters() if is_hidden[name]], torch.bfloat16 if half else torch.float32
    )
    others = [parameter for name, parameter in network.named_parameters() if not is_hidden[name]]
    adam = torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0.0, fused=True)

    curve: list[CurvePoint] = []
    recent: list[tuple[float, float, float]] = []
    step, started, progress = 0, math.nan, 0.0
    while progress < 1:
        network.zero_grad()
        losses, errors_m = [], []
        for stage, lesson in ((network.coarse, lessons.coarse_loss), (network.refiner, lessons.refiner_loss)):
            with torch.autocast(device, torch.bfloat16, enabled=half):
                loss, error_m = lesson()
            torch.autograd.backward(loss)
            torch.nn.utils.clip_grad_norm_(stage.parameters(), 1.0, error_if_nonfinite=True, foreach=True)
            losses.append(loss.item())
            errors_m.append(error_m)
        step += 1
        adam.param_groups[0]["lr"] = rate = learning_rate * min(step / _WARM_UP_STEPS, 1, (1 - progress) / _COOL_DOWN)
        adam.step()
        muon.step(rate)

        started = time.monotonic() if step == 1 else started
        seconds = time.monotonic() - started
        progress = seconds / (60 * minutes)
        recent.append((sum(losses), errors_m[0], errors_m[1]))
        if progress >= 1 or progress * _CURVE_POINTS >= len(curve) + 1:
            curve.append(CurvePoint(step, step * BATCH, seconds, *np.mean(recent, axis=0).tolist()))
            recent.clear()
            on_progress(curve[-1])
    return TrainingResult(save_network(network), curve, device)
