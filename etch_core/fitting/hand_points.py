"""The scan around one hand, and how much of it is as round as a finger.

No point is simply in or out: it fades at each border, so that a wrist which moves by a hair sees the same.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from etch_core.fitting.close_up import close_up
from etch_core.fitting.hand_rig import REACH
from etch_core.mesh import Mesh, lengths, unit

_MOST_POINTS, _FEWEST_POINTS, _SPACING_M = 800, 150, 0.009
_CUFF_M, _FADE_M = 0.005, 0.01
# A ball of this radius takes in a finger's whole girth. With fewer points in it than this, a scan cannot show fingers.
_GIRTH_M, _FEWEST_NEIGHBOURS = 0.016, 5
# The share of the spread of a ball's points that is off their plane: a finger has this much, and cloth far less.
_ROUND, _FLAT_WORTH = 0.08, 0.1
# Round surface that the scan has to show. A bare hand has about 100 square centimetres.
_LEAST_ROUND_M2 = 0.002


@dataclass(frozen=True, eq=False)
class HandPoints:
    points: Float[np.ndarray, "points 3"]
    """In metres, in the wrist's frame."""
    presence: Float[np.ndarray, "points"]
    worth: Float[np.ndarray, "points"]
    """To a finger. One that lay along a thigh or a table would otherwise be rewarded for it."""
    areas_m2: Float[np.ndarray, "points"]
    round_m2: Float[np.ndarray, "points"]


def hand_points(
    scan: Mesh,
    metres: float,
    wrist: Float[np.ndarray, "3"],
    axes: Float[np.ndarray, "3 3"],
    knuckle: Float[np.ndarray, "3"],
) -> HandPoints | None:
    """None if they cannot show fingers. `metres` is the scan's unit, and `knuckle` is in the wrist's frame."""
    reach_m = REACH * float(lengths(knuckle))
    points = close_up(scan, (wrist + axes @ knuckle) / metres, reach_m / metres, _SPACING_M / metres)
    points = (metres * points - wrist) @ axes
    inside_m = np.minimum(points @ unit(knuckle) - _CUFF_M, reach_m - lengths(points - knuckle))
    presence = (inside_m / _FADE_M).clip(0, 1)
    presence *= np.interp(np.cumsum(presence) / _MOST_POINTS, [0.9, 1], [1, 0])
    if presence.sum() < _FEWEST_POINTS:
        return None
    points, presence = points[presence > 0].astype(np.float32), presence[presence > 0]
    neighbours, roundness = _local_form(points / _GIRTH_M, presence)
    areas_m2 = presence * np.pi * _GIRTH_M**2 / neighbours
    is_dense = (neighbours + 1 - _FEWEST_NEIGHBOURS).clip(0, 1)
    round_m2 = areas_m2 * is_dense * np.interp(roundness / _ROUND, [0.8, 1.2], [0, 1])
    if np.median(neighbours) < _FEWEST_NEIGHBOURS or round_m2.sum() < _LEAST_ROUND_M2:
        return None
    return HandPoints(points, presence, (roundness / _ROUND).clip(_FLAT_WORTH, 1), areas_m2, round_m2)


def _local_form(
    points: Float[np.ndarray, "points 3"], presence: Float[np.ndarray, "points"]
) -> tuple[Float[np.ndarray, "points"], Float[np.ndarray, "points"]]:
    """How many points are within a distance of 1 from each, and how far from flat they lie."""
    x, ones = points - points.mean(axis=0), np.ones(len(points), np.float32)
    squares = np.square(x).sum(axis=1)
    # One product gives 1.1 less each pair's squared distance.
    room = np.column_stack([x, squares, ones]) @ np.column_stack([2 * x, -ones, 1.1 - squares]).T
    x = np.column_stack([x, ones])
    moments = np.einsum("p,pi,pj->pij", (presence / 0.2).astype(np.float32), x, x).reshape(-1, 16)
    sums = (room.clip(0, 0.2, out=room) @ moments).reshape(-1, 4, 4)
    spreads = np.linalg.eigvalsh(sums[:, :3, :3] - sums[:, :3, 3:] * sums[:, 3:, :3] / sums[:, 3:, 3:])
    return sums[:, 3, 3], spreads[:, 0] / spreads.sum(axis=1).clip(1e-3)
