"""Nearest neighbours by trying every pair, which beats building a tree when one side has only hundreds of points."""

import numpy as np
from jaxtyping import Float, Int

from etch_core.jit import kernel

_INDEX_BITS = 12
MAX_CANDIDATES = 1 << _INDEX_BITS


def nearest(
    points: Float[np.ndarray, "points 3"], candidates: Float[np.ndarray, "candidates 3"]
) -> Int[np.ndarray, "points"]:
    """Each point's nearest candidate, to a part in 4,000 of the distance."""
    assert 0 < len(candidates) <= MAX_CANDIDATES
    # A scan may be too far from the origin for single precision.
    origin = candidates[0]
    return _nearest(
        np.ascontiguousarray(points - origin, np.float32), np.ascontiguousarray((candidates - origin).T, np.float32)
    )


@kernel
def _nearest(
    points: Float[np.ndarray, "points 3"], candidates: Float[np.ndarray, "3 candidates"]
) -> Int[np.ndarray, "points"]:
    xs, ys, zs = candidates[0], candidates[1], candidates[2]
    found, squares = np.empty(len(points), np.int64), np.empty(len(xs), np.float32)
    # Non-negative floats order as their bits do. With the index in the lowest ones, the search is a vectorised minimum.
    bits = squares.view(np.int32)
    for point in range(len(points)):
        x, y, z = points[point, 0], points[point, 1], points[point, 2]
        for index in range(len(xs)):
            squares[index] = (xs[index] - x) ** 2 + (ys[index] - y) ** 2 + (zs[index] - z) ** 2
        least = np.int32(2**31 - 1)
        for index in range(len(xs)):
            least = min(least, np.int32(bits[index] & -MAX_CANDIDATES | index))
        found[point] = least & (MAX_CANDIDATES - 1)
    return found


def soft_nearest(
    points: Float[np.ndarray, "points 3"],
    candidates: Float[np.ndarray, "candidates 3"],
    values: Float[np.ndarray, "candidates values"],
    blur: float,
    presence: Float[np.ndarray, "candidates"] | float = 1.0,
) -> tuple[Float[np.ndarray, "points"], Float[np.ndarray, "points values"]]:
    """The distance to the nearest candidate, and a blend of the values of those that are up to `blur` farther.

    Neither jumps as things move, nor as a candidate's presence falls toward zero, which takes it far away. It works in
    single precision, so all must be near the origin.
    """
    assert len(candidates) == len(values) > 0
    rows = np.empty((4, len(candidates)), np.float32)
    rows[:3], rows[3] = candidates.T, (blur / presence - blur) ** 2
    points, values = (np.ascontiguousarray(array, np.float32) for array in (points, values))
    return _soft_nearest(points, rows, values, np.float32(blur))


@kernel
def _soft_nearest(
    points: Float[np.ndarray, "points 3"],
    candidates: Float[np.ndarray, "4 candidates"],
    values: Float[np.ndarray, "candidates values"],
    blur: np.float32,
) -> tuple[Float[np.ndarray, "points"], Float[np.ndarray, "points values"]]:
    xs, ys, zs, handicaps = candidates[0], candidates[1], candidates[2], candidates[3]
    distances, blends = np.empty(len(points), np.float32), np.zeros((len(points), values.shape[1]), np.float32)
    squares, near = np.empty(len(xs), np.float32), np.zeros(8 * (len(xs) // 8 + 1), np.uint8)
    bits, eights, found = squares.view(np.int32), near.view(np.uint64), np.empty(len(near) + 1, np.uint32)
    for point in range(len(points)):
        x, y, z = points[point, 0], points[point, 1], points[point, 2]
        for index in range(len(xs)):
            squares[index] = (xs[index] - x) ** 2 + (ys[index] - y) ** 2 + (zs[index] - z) ** 2 + handicaps[index]
        least = bits[0]
        for index in range(len(xs)):
            least = min(least, bits[index])
        distances[point] = np.sqrt(np.int32(least).view(np.float32))
        reach, count, total = (distances[point] + blur) ** 2, 0, np.float32(0)
        for index in range(len(xs)):
            near[index] = squares[index] < reach
        # Few are near, so eight are passed over at a time.
        for eight in range(len(eights)):
            if eights[eight]:
                for index in range(8 * eight, 8 * eight + 8):
                    found[count] = index
                    count += near[index]
        for slot in range(count):
            share = (reach - squares[found[slot]]) ** 2
            total += share
            for value in range(values.shape[1]):
                blends[point, value] += share * values[found[slot], value]
        for value in range(values.shape[1]):
            blends[point, value] /= total
    return distances, blends
