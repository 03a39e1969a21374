"""The likely pose of each finger, over its whole range and all five together, with the palm held.

Descent alone would leave a finger on its neighbour's points. Here a finger is three capsules, and gains the points that
it covers, less those that a neighbour or the thumb covers too. For each pose of the thumb the others form a chain, so
the odds of every pose are found exactly. The result is their mean, which unlike the best one cannot jump.
"""

import itertools
import math
from functools import lru_cache

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation
from scipy.special import softmax

from etch_core.body.skeleton import FINGERS
from etch_core.fitting.close_up import even_draws
from etch_core.fitting.hand_rig import LEAST, MOST, HandLayout
from etch_core.fitting.nearest import soft_nearest
from etch_core.jit import kernel
from etch_core.mesh import lengths, unit

_POSES = 160
_THUMB, *_CHAIN = (FINGERS.index(name) for name in ("thumb", "index", "middle", "ring", "pinky"))
_COVER_M = 0.006
_SHARING = 2.0
# Costs, in shares of all the points: of a joint with no point near it, and that which divides a pose's odds by e.
_ADRIFT, _DOUBT = 0.02, 0.003


def _tried_angles() -> Float[np.ndarray, "poses 5 3 3"]:
    """The last joint follows the middle one, as its tendon makes it."""
    knuckle, middle, sideways = 0.05 + 0.9 * even_draws(np.arange(_POSES)).T
    shares = np.broadcast_to(LEAST / (LEAST - MOST), (_POSES, *LEAST.shape)).copy()
    shares[:, :, [0, 0, 1, 2], [0, 1, 0, 0]] = np.column_stack([knuckle, sideways, middle, 0.85 * middle])[:, None]
    return np.asarray(LEAST + shares * (MOST - LEAST))


_TRIED = _tried_angles()


@lru_cache(maxsize=8)
def _tried_turns(layout: HandLayout) -> Float[np.ndarray, "5 poses 3 3 3"]:
    """Of each bone, in the palm's frame."""
    turns = Rotation.from_rotvec(layout.rotvecs(_TRIED).reshape(-1, 3)).as_matrix().reshape(-1, 5, 3, 3, 3)
    return np.stack(list(itertools.accumulate(turns.transpose(2, 1, 0, 3, 4), np.matmul)), axis=2)


def tried_capsules(
    layout: HandLayout, skin: Float[np.ndarray, "vertices 3"], joints: Float[np.ndarray, "16 3"]
) -> Float[np.ndarray, "5 poses 3 7"]:
    """Each bone's start, its vector and its radius, in the palm's frame. The skin and joints are of the flat hand."""
    starts = joints[1:].reshape(5, 3, 3)
    bones = np.diff(np.hstack([starts, skin[layout.tips, None]]), axis=1)
    along, arms = unit(bones)[:, :, None], skin - starts[:, :, None]
    across = arms - (arms * along).sum(axis=3, keepdims=True) * along
    shares = np.square(layout.weights[:, 1:].T).reshape(5, 3, -1)
    shares /= shares.sum(axis=2, keepdims=True)
    offsets = (shares[..., None] * across).sum(axis=2)
    radii = (shares * lengths(across - offsets[:, :, None])).sum(axis=2)
    bones[:, 2] -= radii[:, 2, None] * along[:, 2, 0]

    offsets, bones = (np.einsum("fpbij,fbj->fpbi", _tried_turns(layout), rest) for rest in (offsets, bones))
    ends = starts[:, None, :1] + offsets + np.cumsum(bones, axis=2)
    radii = np.broadcast_to(radii[:, None, :, None], (*bones.shape[:3], 1))
    return np.ascontiguousarray(np.concatenate([ends - bones, bones, radii], axis=3), np.float32)


def search_fingers(
    capsules: Float[np.ndarray, "5 poses 3 7"],
    points: Float[np.ndarray, "points 3"],
    presence: Float[np.ndarray, "points"],
    worth: Float[np.ndarray, "points"],
    off_palm_m: Float[np.ndarray, "points"],
) -> Float[np.ndarray, "5 3 3"]:
    """The points are in the palm's frame."""
    gains = (off_palm_m / _COVER_M - 0.5).clip(0, 1) * presence * worth / (presence @ worth)
    rows, gains = np.ascontiguousarray(points[gains > 0].T, np.float32), gains[gains > 0].astype(np.float32)
    cover = [_cover(finger, rows, _COVER_M) for finger in capsules]
    ends = (capsules[:, :, 1:, :3] + capsules[:, :, 1:, 3:6]).reshape(-1, 3)
    apart_m = soft_nearest(ends, points, points[:, :0], _COVER_M, presence)[0]
    adrift_m = apart_m.reshape(5, -1, 2) - capsules[:, :, 1:, 6]
    costs = _ADRIFT * (adrift_m / _COVER_M - 0.5).clip(0, 1).sum(axis=2) - np.array(cover) @ gains
    # Where the fingers compete for few points, their odds are too small for single precision.
    alone = softmax(-costs.astype(np.float64) / _DOUBT, axis=1)

    def together(one: int, other: int) -> Float[np.ndarray, "poses poses"]:
        return np.asarray(np.exp((cover[one] * (-_SHARING / _DOUBT * gains)) @ cover[other].T, dtype=np.float64))

    # A row for each pose of the thumb.
    own = np.array([together(_THUMB, finger) * alone[finger] for finger in _CHAIN])
    links = list(itertools.starmap(together, itertools.pairwise(_CHAIN)))
    before, after = np.ones_like(own), np.ones_like(own)
    for at in range(len(links)):
        before[at + 1] = (before[at] * own[at]) @ links[at]
        after[-at - 2] = (after[-at - 1] * own[-at - 1]) @ links[-at - 1].T
    given_thumb, odds = before * own * after, np.empty_like(alone)
    odds[_CHAIN], odds[_THUMB] = alone[_THUMB] @ given_thumb, alone[_THUMB] * given_thumb[0].sum(axis=1)
    # If even these vanish, each finger chooses alone.
    odds += 1e-300 * alone
    return np.asarray(np.einsum("fp,pfja->fja", odds / odds.sum(axis=1, keepdims=True), _TRIED))


@kernel
def _cover(
    capsules: Float[np.ndarray, "poses 3 7"], points: Float[np.ndarray, "3 points"], reach_m: float
) -> Float[np.ndarray, "poses points"]:
    """One for a point on the finger's surface, falling to zero at `reach_m` from it."""
    cover = np.empty((len(capsules), points.shape[1]), np.float32)
    xs, ys, zs, heights = points[0], points[1], points[2], np.empty(points.shape[1], np.float32)
    zero, one, scale = np.float32(0), np.float32(1), np.float32(reach_m**-2)
    for pose in range(len(capsules)):
        heights.fill(1)
        for link in range(3):
            x, y, z, u, v, w, radius = capsules[pose, link]
            per_square = one / (u * u + v * v + w * w)
            for point in range(len(xs)):
                a, b, c = xs[point] - x, ys[point] - y, zs[point] - z
                along = min(max((a * u + b * v + c * w) * per_square, zero), one)
                a, b, c = a - along * u, b - along * v, c - along * w
                heights[point] = min(heights[point], math.sqrt(a * a + b * b + c * c) - radius)
        for point in range(len(xs)):
            nearness = max(one - heights[point] * heights[point] * scale, zero)
            cover[pose, point] = nearness * nearness
    return cover
