"""Seeded samples of a scan, chosen by index, so that they follow it through rigid moves and changes of unit."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from etch_core.mesh import Mesh, SurfacePoints, lengths, unit

_FACES_AT_ONCE = 1 << 18


@dataclass(frozen=True, eq=False)
class SampledPoints:
    """In random order, so any prefix is a fair sample."""

    points: Float[np.ndarray, "points 3"]
    normals: Float[np.ndarray, "points 3"]
    """Zero for bare points."""


def sample_points(scan: Mesh, count: int, rng: np.random.Generator) -> SampledPoints:
    """Uniform by area on a surface. A cloud gives distinct points, so all of them if it has fewer than `count`."""
    area_before = _cumulative_areas(scan)
    if area_before[-1] == 0:
        total = len(scan.vertices)
        points = scan.vertices[rng.choice(total, min(count, total), replace=False)]
        return SampledPoints(points, np.zeros_like(points))
    corners = scan.faces[_choose_faces(area_before, count, rng)]
    points = SurfacePoints(corners, rng.dirichlet(np.ones(3), count)).interpolate(scan.vertices)
    return SampledPoints(points, unit(Mesh(scan.vertices, corners).face_vectors()))


def _cumulative_areas(scan: Mesh) -> Float[np.ndarray, "faces+1"]:
    areas = np.zeros(len(scan.faces) + 1)
    for start in range(0, len(scan.faces), _FACES_AT_ONCE):
        part = Mesh(scan.vertices, scan.faces[start : start + _FACES_AT_ONCE])
        areas[start + 1 : start + 1 + _FACES_AT_ONCE] = lengths(part.face_vectors())
    return np.cumsum(areas, out=areas)


def _choose_faces(
    area_before: Float[np.ndarray, "faces+1"], count: int, rng: np.random.Generator
) -> Int[np.ndarray, "count"]:
    """Halve the range of faces until one is left, with a fresh draw for each halving.

    A single draw looked up in the running total would feel the rounding error of every earlier face, and often land on
    another face once the mesh is saved as float32. Each halving feels only the relative error of its two halves.
    """
    faces = len(area_before) - 1
    low, high = np.zeros(count, np.int64), np.full(count, faces)
    for _ in range(faces.bit_length()):
        middle = (low + high) // 2
        start = area_before[low]
        in_first_half = rng.random(count) * (area_before[high] - start) < area_before[middle] - start
        low, high = np.where(in_first_half, low, middle), np.where(in_first_half, middle, high)
    return low
