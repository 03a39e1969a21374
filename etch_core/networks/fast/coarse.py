"""The first stage: patches of the scan, seen in its principal axes, vote for the 86 markers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from torch import Tensor, nn

from etch_core.body.markers import MARKERS
from etch_core.networks.fast.attention import SpatialTransformer, waves
from etch_core.networks.fast.patches import (
    CELLS,
    PATCH_FEATURES,
    Rows,
    describe_patches,
    farthest_points,
    second_moments,
)

PATCHES = 96
_POINTS = 2048
_CELL_M = 0.065
# Principal axes have no sign. These are the four right-handed choices.
SIGNS = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]], np.float32)


@dataclass(frozen=True, eq=False)
class CoarseViews:
    """Scans as the network sees them: x there is `axes @ x` of the centred scan."""

    axes: Float[np.ndarray, "views 3 3"]
    seeds: Int[np.ndarray, "views patches"]
    """The points that the patches lie around."""
    centres: Float[np.ndarray, "views patches 3"]
    features: Float[np.ndarray, "views patches features"]


class Votes(NamedTuple):
    markers: Float[Tensor, "batch 86 3"]
    log_sigma: Float[Tensor, "batch 86"]
    label_logits: Float[Tensor, "batch patches 86"]
    ballots: Float[Tensor, "batch patches 86 3"]
    """Where each patch puts each marker."""


def principal_axes(scans: Sequence[Rows]) -> Float[np.ndarray, "scans 3 3"]:
    """As the rows of a rotation. The scans are centred."""
    axes = np.linalg.eigh(np.array([second_moments(rows) for rows in scans]))[1].transpose(0, 2, 1)
    return np.asarray(axes * np.linalg.det(axes).round()[:, None, None])


def coarse_views(scans: Sequence[Rows], axes: Float[np.ndarray, "views 3 3"]) -> CoarseViews:
    seeds = np.array([farthest_points(rows, _POINTS, PATCHES) for rows in scans])
    centres = np.array([rows[:, at].T for rows, at in zip(scans, seeds, strict=True)], np.float64, order="C")
    features, frames = np.empty((len(scans), PATCHES, PATCH_FEATURES), np.float32), axes[:, None].repeat(PATCHES, 1)
    for view, rows in enumerate(scans):
        describe_patches(rows, _POINTS, centres[view], frames[view], _CELL_M, features[view])
    return CoarseViews(axes, seeds, (centres @ axes.swapaxes(1, 2)).astype(np.float32), features)


def with_every_sign(views: CoarseViews) -> CoarseViews:
    """Four views for each. Reversing an axis only reorders a patch's cells, so the points need no second look."""
    cells = views.features.reshape(-1, PATCHES, CELLS, CELLS, CELLS, 4)
    features = np.empty((len(cells), len(SIGNS), *cells.shape[1:]), np.float32)
    for choice, (x, y, z) in enumerate(SIGNS.astype(int)):
        features[:, choice] = cells[:, :, ::x, ::y, ::z]
    features = features.reshape(len(cells), len(SIGNS), PATCHES, PATCH_FEATURES)
    features *= np.tile(np.insert(SIGNS, 0, 1, axis=1), CELLS**3)[:, None]
    return CoarseViews(
        (SIGNS[:, :, None] * views.axes[:, None]).reshape(-1, 3, 3),
        views.seeds.repeat(len(SIGNS), axis=0),
        (SIGNS[:, None] * views.centres[:, None]).reshape(-1, PATCHES, 3),
        features.reshape(-1, PATCHES, PATCH_FEATURES),
    )


class CoarseNetwork(nn.Module):
    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(PATCH_FEATURES, 2 * width), nn.ReLU(), nn.Linear(2 * width, width))
        self.embed_place = nn.Linear(21, width)
        self.transformer = SpatialTransformer(width, layers)
        self.offsets = nn.Linear(width, 3 * MARKERS)
        self.scores = nn.Linear(width, 3 * MARKERS)
        nn.init.zeros_(self.offsets.weight)
        nn.init.zeros_(self.scores.weight)

    def forward(
        self, centres: Float[Tensor, "batch patches 3"], features: Float[Tensor, "batch patches features"]
    ) -> Votes:
        tokens = self.transformer(self.embed(features) + self.embed_place(waves(centres)), centres)
        ballots = centres[:, :, None] + 0.1 * self.offsets(tokens).float().unflatten(-1, (MARKERS, 3))
        label_logits, extra_say, log_sigma = self.scores(tokens).float().chunk(3, dim=-1)
        say = (label_logits.log_softmax(dim=-1).detach() + extra_say).softmax(dim=1)
        return Votes(
            (say[..., None] * ballots).sum(dim=1), (say.detach() * log_sigma).sum(dim=1) - 3, label_logits, ballots
        )
