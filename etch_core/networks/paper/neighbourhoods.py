"""Which points each layer reads. None of it is learnt, so it is found once for a batch and shared by all the heads.

Farthest-point order is nested: its first n points are also the farthest n of any longer prefix. So one run gives every
level. Distances are compared in double precision, so that turning a cloud does not change the choice.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn import functional

from etch_core.jit import kernel
from etch_core.networks.fast.patches import farthest_points
from etch_core.networks.paper.design import Size

Clouds = Float[np.ndarray, "clouds points 3"]
_BLENDED = 3


@dataclass(frozen=True, eq=False)
class Group:
    """Each target point's neighbours among the source points. The clouds of a batch follow one another in both."""

    index: Int[Tensor, "targets neighbours"]
    offsets: Float[Tensor, "targets neighbours 3"]

    def gather(self, features: Float[Tensor, "sources width"]) -> Float[Tensor, "targets neighbours width"]:
        return features.index_select(0, self.index.flatten()).view(*self.index.shape, -1)

    def blend(self, features: Float[Tensor, "sources width"], power: int) -> Float[Tensor, "targets width"]:
        """Weighted by the inverse of this power of the distance."""
        weights = 1 / (self.offsets.norm(dim=2) ** power + 1e-8)
        weights = weights / weights.sum(dim=1, keepdim=True)
        return functional.embedding_bag(self.index, features, mode="sum", per_sample_weights=weights.to(features))

    def of(self, targets: Int[Tensor, "chosen"]) -> "Group":
        return Group(self.index[targets], self.offsets[targets])


@dataclass(frozen=True, eq=False)
class Neighbourhoods:
    points: Float[Tensor, "points 3"]
    clouds: int
    balls: Sequence[Group]
    """For each layer of the encoder. Their offsets, and those of `from_encoder`, stay in double precision."""
    from_encoder: Group
    within: Sequence[Group]
    """For each level of the Point Transformers. `down` and `up` lead from it to the next, and back."""
    down: Sequence[Group]
    up: Sequence[Group]


def find_neighbourhoods(clouds: Clouds, size: Size, like: Tensor) -> Neighbourhoods:
    """The tensors get the device and the precision of `like`."""
    clouds = np.ascontiguousarray(clouds, np.float64)
    count = clouds.shape[1]
    kept = [-(-count // layer.keeps_one_in) for layer in size.encoder]
    # Batch normalisation needs two points.
    coarser = [max(count // 4**level, 2) for level in range(1, len(size.neighbours))]
    ordered = np.stack([cloud[farthest_points(cloud.T.copy(), count, max(*kept, *coarser))] for cloud in clouds])

    def group(targets: Clouds, sources: Clouds, found: Sequence[np.ndarray], dtype: torch.dtype) -> Group:
        index = np.stack(found) + sources.shape[1] * np.arange(len(clouds))[:, None, None]
        offsets = sources.reshape(-1, 3).take(index, axis=0) - targets[:, :, None]
        return Group(
            torch.from_numpy(index).flatten(0, 1).to(like.device),
            torch.from_numpy(offsets).flatten(0, 1).to(like.device, dtype),
        )

    def nearest(targets: Clouds, sources: Clouds, wanted: int, dtype: torch.dtype = like.dtype) -> Group:
        ranks = range(1, min(wanted, sources.shape[1]) + 1)
        found = [KDTree(b, 24, balanced_tree=False).query(a, ranks)[1] for a, b in zip(targets, sources, strict=True)]
        return group(targets, sources, found, dtype)

    stages, levels = ([clouds, *(ordered[:, :n] for n in counts)] for counts in (kept, coarser))
    balls = []
    for layer, (sources, targets) in zip(size.encoder, pairwise(stages), strict=True):
        found = [
            _first_within(a, b.T.copy(), layer.radius_m, layer.neighbours)
            for a, b in zip(targets, sources, strict=True)
        ]
        balls.append(group(targets, sources, found, torch.float64))
    return Neighbourhoods(
        points=torch.from_numpy(clouds).flatten(0, 1).to(like),
        clouds=len(clouds),
        balls=balls,
        from_encoder=nearest(clouds, stages[-1], _BLENDED, torch.float64),
        within=[nearest(level, level, wanted) for level, wanted in zip(levels, size.neighbours, strict=True)],
        down=[nearest(b, a, wanted) for (a, b), wanted in zip(pairwise(levels), size.neighbours[1:], strict=True)],
        up=[nearest(a, b, _BLENDED) for a, b in pairwise(levels)],
    )


@kernel
def _first_within(
    centres: Float[np.ndarray, "centres 3"], points: Float[np.ndarray, "3 points"], radius_m: float, wanted: int
) -> Int[np.ndarray, "centres wanted"]:
    """The first in the ball by index, not the nearest. A short list repeats. Each centre is one of the points."""
    index = np.zeros((len(centres), wanted), np.int64)
    xs, ys, zs = points[0], points[1], points[2]
    inside = np.empty(len(xs), np.bool_)
    for centre in range(len(centres)):
        x, y, z = centres[centre]
        for point in range(len(xs)):
            inside[point] = (xs[point] - x) ** 2 + (ys[point] - y) ** 2 + (zs[point] - z) ** 2 < radius_m**2
        found = 0
        for point in range(len(xs)):
            if inside[point]:
                index[centre, found] = point
                found += 1
                if found == wanted:
                    break
        for place in range(found, wanted):
            index[centre, place] = index[centre, place - found]
    return index
