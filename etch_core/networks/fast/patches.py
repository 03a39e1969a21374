"""Describes the scan around a place by spreading its points over a small grid in that place's own frame.

Each cell holds how full it is and where its points' centre lies. Both change smoothly as points or frames move, so
nearly equal input gives nearly equal output.
"""

import numpy as np
from jaxtyping import Float, Int

from etch_core.jit import kernel

Rows = Float[np.ndarray, "3 points"]
CELLS = 4
PATCH_FEATURES = 4 * CELLS**3
_SURFACE_M2 = 2.0


def coordinate_rows(points: Float[np.ndarray, "points 3"]) -> Rows:
    return np.ascontiguousarray(points.T, np.float32)


@kernel
def centred_rows(points: Float[np.ndarray, "points 3"]) -> tuple[Rows, Float[np.ndarray, "3"]]:
    """Also returns the centre."""
    rows, centre = np.empty((3, len(points)), np.float32), np.empty(3)
    for axis in range(3):
        centre[axis] = points[:, axis].mean()
        for point in range(len(points)):
            rows[axis, point] = points[point, axis] - centre[axis]
    return rows, centre


@kernel
def second_moments(points: Rows) -> Float[np.ndarray, "3 3"]:
    moments = np.empty((3, 3))
    for i in range(3):
        for j in range(3):
            total = 0.0
            for point in range(points.shape[1]):
                total += np.float64(points[i, point]) * points[j, point]
            moments[i, j] = total
    return moments


@kernel
def describe_patches(
    points: Rows,
    count: int,
    centres: Float[np.ndarray, "patches 3"],
    axes: Float[np.ndarray, "patches 3 3"],
    cell_m: float,
    out: Float[np.ndarray, "patches features"],
) -> None:
    """Uses the first `count` points. A patch's axes are rows."""
    count = min(count, points.shape[1])
    half_full = np.float32(0.25 * count * cell_m**2 / _SURFACE_M2)
    middle, reach2 = np.float32((CELLS + 1) / 2), np.float32(3 * ((CELLS + 1) / 2 * cell_m) ** 2)
    # A border of spare cells saves all bounds checks. A cell sums 1, x, y and z.
    side = CELLS + 2
    sums = np.empty(side**3 * 4, np.float32)
    near = np.zeros(8 * (count // 8 + 1), np.uint8)
    eights = near.view(np.uint64)
    xs, ys, zs, one = points[0], points[1], points[2], np.float32(1)
    local, found = np.empty((3, count + 8), np.float32), np.empty((3, count + 8), np.float32)
    for patch in range(len(centres)):
        x, y, z = np.float32(centres[patch, 0]), np.float32(centres[patch, 1]), np.float32(centres[patch, 2])
        for point in range(count):
            near[point] = (xs[point] - x) ** 2 + (ys[point] - y) ** 2 + (zs[point] - z) ** 2 < reach2
        size = 0
        for eight in range(len(eights)):
            if eights[eight]:
                for point in range(8 * eight, min(8 * eight + 8, count)):
                    found[0, size], found[1, size], found[2, size] = xs[point] - x, ys[point] - y, zs[point] - z
                    size += near[point]
        for axis in range(3):
            a, b, c = (
                np.float32(axes[patch, axis, 0] / cell_m),
                np.float32(axes[patch, axis, 1] / cell_m),
                np.float32(axes[patch, axis, 2] / cell_m),
            )
            for point in range(size):
                local[axis, point] = a * found[0, point] + b * found[1, point] + c * found[2, point] + middle

        sums.fill(0)
        for point in range(size):
            u, v, w = local[0, point], local[1, point], local[2, point]
            if not (min(u, v, w) > 0 and max(u, v, w) < CELLS + 1):
                continue
            i, j, k = np.uint32(u), np.uint32(v), np.uint32(w)
            du, dv, dw = u - np.float32(i), v - np.float32(j), w - np.float32(k)
            first = np.uint32(4 * ((i * side + j) * side + k))
            for corner in range(8):
                weight = (du if corner & 4 else one - du) * (dv if corner & 2 else one - dv)
                weight *= dw if corner & 1 else one - dw
                cell = np.uint32(first + 4 * ((corner >> 2) * side * side + (corner >> 1 & 1) * side + (corner & 1)))
                sums[cell] += weight
                sums[cell + 1] += weight * u
                sums[cell + 2] += weight * v
                sums[cell + 3] += weight * w

        feature = 0
        for at_u in range(1, CELLS + 1):
            for at_v in range(1, CELLS + 1):
                for at_w in range(1, CELLS + 1):
                    inner = 4 * ((at_u * side + at_v) * side + at_w)
                    total = sums[inner]
                    scale = one / (total + half_full)
                    out[patch, feature] = total * scale
                    out[patch, feature + 1] = 3 * scale * (sums[inner + 1] - total * at_u)
                    out[patch, feature + 2] = 3 * scale * (sums[inner + 2] - total * at_v)
                    out[patch, feature + 3] = 3 * scale * (sums[inner + 3] - total * at_w)
                    feature += 4


@kernel
def farthest_points(points: Rows, count: int, wanted: int) -> Int[np.ndarray, "wanted"]:
    """Among the first `count` points, starting from the very first."""
    count = min(count, points.shape[1])
    chosen, gap = np.zeros(wanted, np.int64), np.full(count, 1e30, np.float32)
    # Non-negative floats order as their bits do, and a maximum of integers vectorises.
    bits, xs, ys, zs = gap.view(np.int32), points[0], points[1], points[2]
    for step in range(1, wanted):
        x, y, z = xs[chosen[step - 1]], ys[chosen[step - 1]], zs[chosen[step - 1]]
        for point in range(count):
            gap[point] = min(gap[point], (xs[point] - x) ** 2 + (ys[point] - y) ** 2 + (zs[point] - z) ** 2)
        widest = bits[0]
        for point in range(count):
            widest = max(widest, bits[point])
        while bits[chosen[step]] != widest:
            chosen[step] += 1
    return chosen
