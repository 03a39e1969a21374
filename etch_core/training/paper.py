"""The `paper` recipe's batches and its four losses."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

from etch_core.body.model import BodyModel, open_body
from etch_core.datasets.rows import to_rows
from etch_core.errors import InputError
from etch_core.mesh import faces_hash
from etch_core.networks.paper.correspondence import rest_positions
from etch_core.networks.paper.design import SizeName
from etch_core.networks.paper.neighbourhoods import Neighbourhoods
from etch_core.networks.paper.network import MAGNITUDE_PER_M, PaperNetwork, centred


@dataclass(frozen=True, eq=False)
class FieldExample:
    points: Float[np.ndarray, "points 3"]
    tightness: Float[np.ndarray, "points 3"]
    label: Int[np.ndarray, "points"]
    confidence: Float[np.ndarray, "points"]
    vertex: Int[np.ndarray, "points"]
    body_model: BodyModel | None
    """The one that `vertex` counts in, if it is known."""


def field_examples(table: pa.Table, body_models: Sequence[BodyModel] = ()) -> Iterator[FieldExample]:
    """Copies what it needs, so that the table can be freed."""
    models = {faces_hash(model.faces): model for model in (open_body(), *body_models)}
    for row in to_rows(table):
        if truth := row.truth:
            yield FieldExample(
                centred(row.points).astype(np.float32),
                truth.tightness.copy(),
                truth.label.copy(),
                truth.confidence.copy(),
                truth.nearest_vertex.copy(),
                models.get(truth.faces_hash),
            )


@dataclass(frozen=True)
class Pace:
    """The defaults are the paper's."""

    batch: int = 1
    directions: int | None = None
    """How many of a cloud's points are in the direction loss. By default all."""
    confidence_weight: float = 1
    """At 1, it hardly shapes the features that it shares with the labels within a few thousand samples."""
    focus: float = 0
    """A point's tightness and confidence count by this power of its true confidence, since only the surest vote."""
    norms_frozen_after: float = 1
    """A share of the training. Batch norms learn on one frame's statistics, and infer with those of all frames."""


PACES: dict[SizeName, Pace] = {
    "full": Pace(),
    "narrow": Pace(directions=256, confidence_weight=30, focus=2, norms_frozen_after=0.4),
    "small": Pace(batch=4, directions=32, confidence_weight=30),
}


class PaperLessons:
    def __init__(self, network: PaperNetwork, draw: Callable[[], FieldExample], rng: np.random.Generator) -> None:
        self._network, self._draw, self._rng, design = network, draw, rng, network.design
        self._device, self._pace = next(network.parameters()).device, PACES[design.size]
        self.batch = self._pace.batch
        self.scores = (
            "magnitude_loss",
            *(["correspondence_loss"] if design.is_dense else ["label_loss", "confidence_loss"]),
            *(["direction_loss"] if design.direction_features else []),
        )
        # Finding neighbours takes a CPU about as long as the rest takes a GPU, so it runs one batch ahead.
        self._ahead = ThreadPoolExecutor(1)
        self._next = self._ahead.submit(self._prepare)

    def _prepare(self) -> tuple[list[FieldExample], list[np.ndarray | slice], Neighbourhoods]:
        examples = [self._draw() for _ in range(self.batch)]
        count = min(self._network.size.points, *(len(example.points) for example in examples))
        picks: list[np.ndarray | slice] = [
            self._rng.choice(len(e.points), count, replace=False) if count < len(e.points) else slice(None)
            for e in examples
        ]
        clouds = np.stack([example.points[pick] for example, pick in zip(examples, picks, strict=True)])
        return examples, picks, self._network.neighbourhoods(clouds)

    def learn(self) -> list[float]:
        examples, picks, near = self._next.result()
        self._next = self._ahead.submit(self._prepare)

        def target(of: Callable[[FieldExample], np.ndarray]) -> Tensor:
            values = np.concatenate([of(example)[pick] for example, pick in zip(examples, picks, strict=True)])
            return torch.from_numpy(values).to(self._device)

        outputs = self._network(near)
        tightness, confidence = target(lambda example: example.tightness), target(lambda example: example.confidence)
        weights = confidence**self._pace.focus
        losses = [_mean((outputs.magnitude - MAGNITUDE_PER_M * tightness.norm(dim=1)).square(), weights)]
        if outputs.confidence is None:
            losses.append(MAGNITUDE_PER_M * (outputs.correspondence - target(_at_rest)).norm(dim=1).mean())
        else:
            label = target(lambda example: example.label).long()
            losses.append(functional.cross_entropy(outputs.correspondence, label))
            losses.append(self._pace.confidence_weight * _mean((outputs.confidence - confidence).square(), weights))
        if outputs.directions:
            chosen = torch.arange(len(tightness), device=self._device)
            if self._pace.directions:
                # The points are in random order.
                chosen = chosen.view(self.batch, -1)[:, -self._pace.directions :].flatten()
            cosines = functional.cosine_similarity(outputs.directions(chosen), tightness[chosen])
            losses.append(1 - _mean(cosines, weights[chosen]))
        each = torch.stack(losses)
        torch.autograd.backward(each.sum())
        return [each.sum().item(), *each.tolist()]


def _mean(values: Float[Tensor, "points"], weights: Float[Tensor, "points"]) -> Float[Tensor, ""]:
    return (values * weights).sum() / weights.sum()


def _at_rest(example: FieldExample) -> Float[np.ndarray, "points 3"]:
    if example.body_model is None:
        raise InputError("Ablations C and D need the true bodies' model. Preprocess the dataset with --body-model.")
    return np.asarray(rest_positions(example.body_model)[example.vertex])
