"""Batched ray casts with Embree."""

from dataclasses import dataclass

import numpy as np
from embreex.mesh_construction import TriangleMesh
from embreex.rtcore_scene import EmbreeScene
from jaxtyping import Float, Int

from etch_core.mesh import Mesh


@dataclass(frozen=True, eq=False)
class Hits:
    face: Int[np.ndarray, "rays"]
    """-1 for a miss."""
    distance: Float[np.ndarray, "rays"]
    """Infinite for a miss."""


class RayCaster:
    def __init__(self, mesh: Mesh) -> None:
        # Embree works in single precision, which is enough only near the origin.
        self._origin = mesh.vertices[mesh.faces[0, 0]]
        self._scene = EmbreeScene()
        TriangleMesh(scene=self._scene, vertices=self._local(mesh.vertices), indices=mesh.faces.astype(np.int32))

    def cast(self, origins: Float[np.ndarray, "rays 3"], directions: Float[np.ndarray, "rays 3"]) -> Hits:
        """Directions are unit vectors. Both sides of a face stop a ray."""
        hits = self._scene.run(self._local(origins), np.ascontiguousarray(directions, np.float32), output=1)
        return Hits(hits["primID"], np.where(hits["primID"] >= 0, hits["tfar"], np.inf))

    def escapes(self, origins: Float[np.ndarray, "rays 3"], directions: Float[np.ndarray, "rays 3"]) -> np.ndarray:
        blocked = self._scene.run(self._local(origins), np.ascontiguousarray(directions, np.float32), query="OCCLUDED")
        return np.asarray(blocked < 0)

    def _local(self, points: Float[np.ndarray, "points 3"]) -> Float[np.ndarray, "points 3"]:
        return np.ascontiguousarray(points - self._origin, np.float32)
