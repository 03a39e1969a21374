"""Triangle meshes as plain arrays."""

import hashlib
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from etch_core.jit import kernel


@dataclass(frozen=True, eq=False)
class Mesh:
    """A surface, or bare points when there are no faces."""

    vertices: Float[np.ndarray, "vertices 3"]
    faces: Int[np.ndarray, "faces 3"]

    @property
    def has_faces(self) -> bool:
        return len(self.faces) > 0

    def face_vectors(self) -> Float[np.ndarray, "faces 3"]:
        """Face normals whose length is twice the face's area."""
        return _face_vectors(self.vertices, self.faces)

    def vertex_normals(self) -> Float[np.ndarray, "vertices 3"]:
        return unit(_sum_onto_corners(self.face_vectors(), self.faces, len(self.vertices)))


@dataclass(frozen=True, eq=False)
class SurfacePoints:
    """Points pinned to a topology, which follow the mesh as it deforms."""

    corners: Int[np.ndarray, "points 3"]
    weights: Float[np.ndarray, "points 3"]

    @classmethod
    def at_vertices(cls, vertices: Int[np.ndarray, "points"]) -> "SurfacePoints":
        return cls(np.repeat(vertices[:, None], 3, axis=1), np.tile([1.0, 0.0, 0.0], (len(vertices), 1)))

    def __len__(self) -> int:
        return len(self.corners)

    def nearest_vertices(self) -> Int[np.ndarray, "points"]:
        return np.asarray(self.corners[np.arange(len(self)), self.weights.argmax(axis=1)])

    def interpolate(self, values: Float[np.ndarray, "vertices *features"]) -> Float[np.ndarray, "points *features"]:
        return np.asarray(np.einsum("pc,pc...->p...", self.weights, values[self.corners]))


def faces_hash(faces: Int[np.ndarray, "faces 3"]) -> str:
    """Equal for two meshes exactly when their vertices correspond one to one."""
    return hashlib.sha256(np.ascontiguousarray(faces, dtype="<i4").tobytes()).hexdigest()[:16]


def quartered(faces: Int[np.ndarray, "faces 3"], middles: Int[np.ndarray, "faces 3"]) -> Int[np.ndarray, "quarters 3"]:
    """Four faces for each. `middles` are the vertices halfway from each corner to the next."""
    return np.vstack([middles, np.stack([faces, middles, np.roll(middles, 1, axis=1)], axis=2).reshape(-1, 3)])


def lengths(vectors: Float[np.ndarray, "*batch 3"]) -> Float[np.ndarray, "*batch"]:
    return np.asarray(np.sqrt(np.einsum("...i,...i->...", vectors, vectors)))


def unit(vectors: Float[np.ndarray, "*batch 3"]) -> Float[np.ndarray, "*batch 3"]:
    """Zero vectors stay zero."""
    return np.asarray(vectors / np.maximum(lengths(vectors), 1e-30)[..., None])


@kernel
def _face_vectors(
    vertices: Float[np.ndarray, "vertices 3"], faces: Int[np.ndarray, "faces 3"]
) -> Float[np.ndarray, "faces 3"]:
    vectors = np.empty((len(faces), 3))
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        for axis in range(3):
            u, v = (axis + 1) % 3, (axis + 2) % 3
            vectors[face, axis] = (vertices[b, u] - vertices[a, u]) * (vertices[c, v] - vertices[a, v]) - (
                vertices[b, v] - vertices[a, v]
            ) * (vertices[c, u] - vertices[a, u])
    return vectors


@kernel
def _sum_onto_corners(
    vectors: Float[np.ndarray, "faces 3"], faces: Int[np.ndarray, "faces 3"], vertex_count: int
) -> Float[np.ndarray, "vertices 3"]:
    sums = np.zeros((vertex_count, 3))
    for face in range(len(faces)):
        for corner in range(3):
            for axis in range(3):
                sums[faces[face, corner], axis] += vectors[face, axis]
    return sums
