"""What every format shares: the limits, and the way from parsed pieces to one mesh."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float, Int, Real

from etch_core.errors import InputError
from etch_core.jit import kernel
from etch_core.mesh import Mesh

MAX_POINTS = 30_000_000
MAX_TRIANGLES = 60_000_000
# Beyond any place on Earth in micrometres. Some depth cameras mark their holes with the largest float.
_MAX_COORDINATE = 1e15


def check_counts(points: int = 0, triangles: int = 0) -> None:
    for count, limit, things in ((points, MAX_POINTS, "points"), (triangles, MAX_TRIANGLES, "faces")):
        if count < 0:
            raise ValueError(f"it claims {count} {things}")
        if count > limit:
            raise InputError(f"it has {count:,} {things} or more, and the limit is {limit:,}. Thin it out first.")


def cut_off(evidence: str) -> InputError:
    return InputError(f"the file is cut off: {evidence}. Copy or export it again.")


def finite_rows(points: Float[np.ndarray, "points 3"]) -> np.ndarray:
    if points.size and -_MAX_COORDINATE < points.min() <= points.max() < _MAX_COORDINATE:
        return np.ones(len(points), bool)
    finite = (points > -_MAX_COORDINATE) & (points < _MAX_COORDINATE)
    return np.asarray(finite[:, 0] & finite[:, 1] & finite[:, 2])


def without_holes(depth_points: Float[np.ndarray, "pixels 3"]) -> Float[np.ndarray, "points 3"]:
    """An organised cloud has a point per pixel, so most may be holes. If all are, they stay, to be reported."""
    finite = finite_rows(depth_points)
    return depth_points[finite] if finite.any() else depth_points


class MeshBuilder:
    """Gathers a file's pieces in order, and stops as soon as they pass the limits."""

    def __init__(self) -> None:
        self.point_count = 0
        self.triangle_count = 0
        # These grow in place, where joining pieces at the end would hold the mesh twice.
        self._points, self._triangles = bytearray(), bytearray()

    def add_points(self, points: Real[np.ndarray, "points 3"]) -> None:
        self.point_count += len(points)
        check_counts(points=self.point_count)
        self._points.extend(np.ascontiguousarray(points, np.float64).data)

    def add_columns(self, columns: Iterable[Real[np.ndarray, "points"]]) -> None:
        self.add_points(np.stack(list(columns), axis=1, dtype=np.float64))

    def add_polygons(self, corners: Real[np.ndarray, "corners"], sizes: Int[np.ndarray, "polygons"]) -> None:
        self.add_triangles(_fans(_vertex_numbers(corners), sizes.astype(np.int64, copy=False)))

    def add_triangles(self, triangles: Real[np.ndarray, "triangles 3"]) -> None:
        self.triangle_count += len(triangles)
        check_counts(triangles=self.triangle_count)
        self._triangles.extend(np.ascontiguousarray(_vertex_numbers(triangles), np.int64).data)

    def mesh(self) -> Mesh:
        return Mesh(np.frombuffer(self._points).reshape(-1, 3), np.frombuffer(self._triangles, np.int64).reshape(-1, 3))


def _vertex_numbers(corners: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        numbers = corners.astype(np.int32, copy=False)
    if numbers is not corners and (wrong := numbers != corners).any():
        raise ValueError(f"a face has {corners[wrong][0]} for a vertex number")
    return numbers


@kernel
def _fans(corners: Int[np.ndarray, "corners"], sizes: Int[np.ndarray, "polygons"]) -> Int[np.ndarray, "triangles 3"]:
    count = 0
    for size in sizes:
        count += max(size - 2, 0)
    triangles = np.empty((count, 3), np.int32)
    first = triangle = 0
    for size in sizes:
        for corner in range(first + 1, first + size - 1):
            triangles[triangle, 0] = corners[first]
            triangles[triangle, 1] = corners[corner]
            triangles[triangle, 2] = corners[corner + 1]
            triangle += 1
        first += size
    return triangles
