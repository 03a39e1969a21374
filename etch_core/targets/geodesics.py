"""The distance along a surface to the nearest of several sources, and which source that is.

One front marches out from all sources at once. Where two corners of a triangle are reached from the same source, that
source is unfolded into the triangle's plane, and the third corner takes the straight line to it.
"""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from etch_core.jit import kernel
from etch_core.mesh import Mesh, faces_hash, quartered

# A vertex is marched again only for a gain above this.
_REOPEN_M = 1e-5


@dataclass(frozen=True, eq=False)
class _Subdivision:
    edges: Int[np.ndarray, "edges 2"]
    fan_starts: Int[np.ndarray, "fine_vertices+1"]
    fans: Int[np.ndarray, "corners 2"]
    """For each vertex, the other two corners of each of its triangles."""


_subdivisions: dict[str, _Subdivision] = {}


@dataclass(frozen=True, eq=False)
class Geodesics:
    """On the mesh subdivided once, whose first vertices are the original ones."""

    vertices: Float[np.ndarray, "fine_vertices 3"]
    distance_m: Float[np.ndarray, "fine_vertices"]
    """Infinite on a piece of the mesh that has no source."""
    source: Int[np.ndarray, "fine_vertices"]


def nearest_sources(mesh: Mesh, sources: Int[np.ndarray, "sources"]) -> Geodesics:
    key = f"{faces_hash(mesh.faces)}-{len(mesh.vertices)}"
    if key not in _subdivisions:
        _subdivisions.clear()
        _subdivisions[key] = _subdivide(mesh)
    fine = _subdivisions[key]
    vertices = np.vstack([mesh.vertices, (mesh.vertices[fine.edges[:, 0]] + mesh.vertices[fine.edges[:, 1]]) / 2])
    return Geodesics(vertices, *_march(vertices, fine.fan_starts, fine.fans, np.asarray(sources, np.int64)))


def _subdivide(mesh: Mesh) -> _Subdivision:
    count, faces = len(mesh.vertices), mesh.faces.astype(np.int64)
    following = np.roll(faces, -1, axis=1)
    keys, edge = np.unique(np.minimum(faces, following) * count + np.maximum(faces, following), return_inverse=True)
    fine = quartered(faces, count + edge)
    corners = np.vstack([np.roll(fine, -shift, axis=1) for shift in range(3)])
    corners = corners[np.argsort(corners[:, 0], kind="stable")]
    starts = np.searchsorted(corners[:, 0], np.arange(count + len(keys) + 1))
    return _Subdivision(np.column_stack(np.divmod(keys, count)), starts, np.ascontiguousarray(corners[:, 1:], np.int32))


@kernel
def _squared_distance(vertices: Float[np.ndarray, "vertices 3"], a: int, b: int) -> float:
    x, y, z = vertices[a, 0] - vertices[b, 0], vertices[a, 1] - vertices[b, 1], vertices[a, 2] - vertices[b, 2]
    return float(x * x + y * y + z * z)


@kernel
def _unfolded(to_a: float, to_b: float, ab2: float, ac2: float, bc2: float) -> float:
    """The straight distance to corner c, or infinity if that line misses the edge ab. Sides are given squared."""
    ab = math.sqrt(ab2)
    source_x, corner_x = (to_a**2 - to_b**2 + ab2) / (2 * ab), (ac2 - bc2 + ab2) / (2 * ab)
    source_depth2 = to_a**2 - source_x**2
    if not source_depth2 >= 0:
        return np.inf
    source_depth, corner_height = math.sqrt(source_depth2), math.sqrt(max(ac2 - corner_x**2, 0.0))
    crossing = source_x + (corner_x - source_x) * source_depth / (source_depth + corner_height)
    if not 0 <= crossing <= ab:
        return np.inf
    return math.sqrt((corner_x - source_x) ** 2 + (corner_height + source_depth) ** 2)


@kernel
def _sift(
    heap: Int[np.ndarray, "vertices"],
    size: int,
    place: Int[np.ndarray, "vertices"],
    distance: Float[np.ndarray, "vertices"],
    vertex: int,
    at: int,
) -> None:
    """Settles `vertex` into a binary heap, starting from the slot `at`."""
    while at > 0 and distance[heap[(at - 1) // 2]] > distance[vertex]:
        heap[at] = heap[(at - 1) // 2]
        place[heap[at]] = at
        at = (at - 1) // 2
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += child + 1 < size and distance[heap[child + 1]] < distance[heap[child]]
        if distance[heap[child]] >= distance[vertex]:
            break
        heap[at] = heap[child]
        place[heap[at]] = at
        at = child
    heap[at], place[vertex] = vertex, at


@kernel
def _march(
    vertices: Float[np.ndarray, "vertices 3"],
    fan_starts: Int[np.ndarray, "vertices+1"],
    fans: Int[np.ndarray, "corners 2"],
    sources: Int[np.ndarray, "sources"],
) -> tuple[Float[np.ndarray, "vertices"], Int[np.ndarray, "vertices"]]:
    distance, label = np.full(len(vertices), np.inf), np.zeros(len(vertices), np.int64)
    heap, place, size = np.empty(len(vertices), np.int64), np.full(len(vertices), -1), 0
    for source in range(len(sources)):
        if place[sources[source]] < 0:
            distance[sources[source]], label[sources[source]] = 0.0, source
            size += 1
            _sift(heap, size, place, distance, sources[source], size - 1)
    while size:
        a = heap[0]
        size -= 1
        _sift(heap, size, place, distance, heap[size], 0)
        place[a] = -1
        for fan in range(fan_starts[a], fan_starts[a + 1]):
            for side in range(2):
                b, c = fans[fan, side], fans[fan, 1 - side]
                ac2 = _squared_distance(vertices, a, c)
                reached = distance[a] + math.sqrt(ac2)
                if label[b] == label[a] and place[b] < 0 and distance[b] < np.inf:
                    ab2, bc2 = _squared_distance(vertices, a, b), _squared_distance(vertices, b, c)
                    reached = min(reached, _unfolded(distance[a], distance[b], ab2, ac2, bc2))
                if reached < distance[c] - _REOPEN_M:
                    distance[c], label[c] = reached, label[a]
                    size += place[c] < 0
                    _sift(heap, size, place, distance, c, size - 1 if place[c] < 0 else place[c])
    return distance, label
