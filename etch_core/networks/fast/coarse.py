"""The first stage: patches of the scan, seen in its principal axes, vote for the 86 markers."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from torch import Tensor, nn

from etch_core.body.markers import MARKERS
from etch_core.networks.fast.attention import SpatialTransformer, waves
from etch_core.networks.fast.patches import PATCH_FEATURES, describe_patches, farthest_points

PATCHES = 96
_POINTS = 2048
_CELL_M = 0.065
# Principal axes have no sign. These are the four right-handed choices.
SIGNS = np.array([[1.0, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])


@dataclass(frozen=True, eq=False)
class CoarseView:
    """The scan as the network sees it: x there is `axes @ x` of the centred scan."""

    axes: Float[np.ndarray, "3 3"]
    centres: Float[np.ndarray, "patches 3"]
    features: Float[np.ndarray, "patches features"]


class Votes(NamedTuple):
    markers: Float[Tensor, "batch 86 3"]
    log_sigma: Float[Tensor, "batch 86"]
    label_logits: Float[Tensor, "batch patches 86"]
    ballots: Float[Tensor, "batch patches 86 3"]
    """Where each patch puts each marker."""


def principal_axes(points: Float[np.ndarray, "3 points"]) -> Float[np.ndarray, "3 3"]:
    """As the rows of a rotation. The points are centred."""
    as_double = points.astype(np.float64)
    axes = np.linalg.eigh(as_double @ as_double.T)[1].T
    return np.asarray(axes * np.linalg.det(axes).round())


def patch_seeds(points: Float[np.ndarray, "3 points"]) -> Int[np.ndarray, "patches"]:
    return farthest_points(points, _POINTS, PATCHES)


def coarse_view(
    points: Float[np.ndarray, "3 points"], seeds: Int[np.ndarray, "patches"], axes: Float[np.ndarray, "3 3"]
) -> CoarseView:
    centres = np.ascontiguousarray(points[:, seeds].T, np.float64)
    features = np.empty((PATCHES, PATCH_FEATURES), np.float32)
    describe_patches(points, _POINTS, centres, np.tile(axes, (PATCHES, 1, 1)), _CELL_M, features)
    return CoarseView(axes, (centres @ axes.T).astype(np.float32), features)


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
