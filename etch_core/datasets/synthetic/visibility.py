"""What a scanner sees of overlapping surfaces."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from etch_core.mesh import Mesh, lengths, quartered, unit
from etch_core.rays import RayCaster

# The six axes of an icosahedron. A point is tried from the end that it faces.
_CAMERA_AXES = unit(np.array([[0, 1, 1.6], [0, -1, 1.6], [1, 1.6, 0], [-1, 1.6, 0], [1.6, 0, 1], [1.6, 0, -1]]))
_CLEARANCE_M = 2e-4
_NEAR_CORNERS = 0.05 + 0.85 * np.eye(3)
_FINEST_EDGE_M = 0.015


def join(surfaces: Sequence[Mesh]) -> Mesh:
    firsts = np.cumsum([0] + [len(surface.vertices) for surface in surfaces[:-1]])
    faces = [surface.faces + first for surface, first in zip(surfaces, firsts, strict=True)]
    return Mesh(np.concatenate([surface.vertices for surface in surfaces]), np.concatenate(faces))


def is_visible(
    caster: RayCaster, points: Float[np.ndarray, "points 3"], normals: Float[np.ndarray, "points 3"]
) -> Bool[np.ndarray, "points"]:
    origins = points + _CLEARANCE_M * normals
    visible = caster.escapes(origins, normals)
    hidden = np.flatnonzero(~visible)
    facing = normals[hidden] @ _CAMERA_AXES.T
    point, axis = np.nonzero(np.abs(facing) > 0.4)
    seen = caster.escapes(origins[hidden[point]], _CAMERA_AXES[axis] * np.sign(facing[point, axis, None]))
    visible[hidden[point[seen]]] = True
    return visible


def outer_surface(scene: Mesh) -> Mesh:
    """What can be seen from outside. A face that is partly hidden is quartered, so layers meet without gaps."""
    caster = RayCaster(scene)
    vertices, faces, kept = scene.vertices, scene.faces, []
    for splits_left in (2, 1, 0):
        normals = np.repeat(unit(Mesh(vertices, faces).face_vectors()), 3, axis=0)
        seen = is_visible(caster, (_NEAR_CORNERS @ vertices[faces]).reshape(-1, 3), normals).reshape(-1, 3)
        longest_m = lengths(vertices[faces] - vertices[np.roll(faces, 1, axis=1)]).max(axis=1)
        split = seen.any(axis=1) & ~seen.all(axis=1) & (longest_m > _FINEST_EDGE_M) & (splits_left > 0)
        kept.append(faces[seen.any(axis=1) & ~split])
        if not split.any():
            break
        corners = faces[split]
        middles = len(vertices) + np.arange(corners.size).reshape(-1, 3)
        vertices = np.vstack(
            [vertices, (vertices[corners] + vertices[np.roll(corners, -1, axis=1)]).reshape(-1, 3) / 2]
        )
        faces = quartered(corners, middles)
    used, faces = np.unique(np.concatenate(kept), return_inverse=True)
    return Mesh(vertices[used], faces)
