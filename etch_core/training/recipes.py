"""What the one training loop needs to know of each recipe."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import torch

from etch_core.networks.paper.network import PaperNetwork
from etch_core.networks.weights import AnyNetwork
from etch_core.training.fast import BATCH, FastLessons
from etch_core.training.paper import PACES, PaperLessons


class Lessons(Protocol):
    @property
    def batch(self) -> int: ...

    @property
    def scores(self) -> Sequence[str]:
        """The columns that it adds to the curve."""

    def learn(self) -> list[float]:
        """Adds a new batch's gradients to the network's. Returns the loss, and then the scores."""


def trains_as_published(network: AnyNetwork) -> bool:
    """With Adam at a constant rate, a frame at a time. The other sizes have minutes, and train as `fast` does."""
    return isinstance(network, PaperNetwork) and network.design.size == "full"


def has_frozen_norms(network: AnyNetwork, spent: float) -> bool:
    return isinstance(network, PaperNetwork) and spent >= PACES[network.design.size].norms_frozen_after


def lessons_for(network: AnyNetwork, draw: Callable[[], Any], rng: np.random.Generator, half: bool) -> Lessons:
    if not isinstance(network, PaperNetwork):
        return _BothStages(FastLessons(network, draw, rng, half))
    return PaperLessons(network, draw, rng)


class _BothStages:
    batch, scores = BATCH, ("coarse_error_m", "refined_error_m")

    def __init__(self, lessons: FastLessons) -> None:
        self._lessons = lessons

    def learn(self) -> list[float]:
        total, errors_m = 0.0, []
        for lesson in (self._lessons.coarse_loss, self._lessons.refiner_loss):
            loss, error_m = lesson()
            torch.autograd.backward(loss)
            total += loss.item()
            errors_m.append(error_m)
        return [total, *errors_m]
