"""Tells bodies that are all moved, turned or resized from those that are merely badly fitted."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from etch_core.evaluation.metrics import corresponds
from etch_core.mesh import Mesh, lengths

# Wrong limbs and a wrong build stay well within these.
_MOST_SHIFT_M = 0.1
_MOST_TURN_DEG = 60
_MOST_SIZE_RATIO = 1.25
_TRIAL_TURNS_DEG = np.concatenate([angle * np.eye(3) for angle in (90, -90, 180)])
_TRIAL_POINTS = 500


def misplacement(pairs: Sequence[tuple[Mesh, Mesh]]) -> str | None:
    """How the typical body differs from its true one, in words, if no fit would err like that."""
    if not pairs:
        return None
    shift_m, turn_deg, size = np.median([_placement(mesh, true_mesh) for mesh, true_mesh in pairs], axis=0)
    if shift_m > _MOST_SHIFT_M:
        return f"lie {100 * shift_m:.0f} cm from the true bodies"
    if not 1 / _MOST_SIZE_RATIO < size < _MOST_SIZE_RATIO:
        return f"are {size:.2f} times the size of the true bodies"
    return f"are turned by {turn_deg:.0f} degrees" if turn_deg > _MOST_TURN_DEG else None


def _placement(mesh: Mesh, true_mesh: Mesh) -> tuple[float, float, float]:
    (centre, area), (true_centre, true_area) = _surface(mesh), _surface(true_mesh)
    points, true_points = mesh.vertices - centre, true_mesh.vertices - true_centre
    if corresponds(mesh, true_mesh):
        turn_deg = float(np.degrees(Rotation.align_vectors(true_points, points)[0].magnitude()))
    else:
        turn_deg = _better_turn_deg(points, true_points)
    return float(np.linalg.norm(centre - true_centre)), turn_deg, float(np.sqrt(area / true_area))


def _surface(mesh: Mesh) -> tuple[Float[np.ndarray, "3"], float]:
    """Its centre and its area, which do not depend on where the vertices are dense."""
    areas, middles = lengths(mesh.face_vectors()) / 2, mesh.vertices[mesh.faces].mean(axis=1, dtype=np.float64)
    return np.average(middles, axis=0, weights=areas if areas.any() else None), float(areas.sum())


def _better_turn_deg(points: Float[np.ndarray, "points 3"], true_points: Float[np.ndarray, "true 3"]) -> float:
    """For vertices that do not correspond: a quarter or half turn about an axis that halves their distance, or 0."""
    tree, probes = KDTree(points), true_points[:: -(-len(true_points) // _TRIAL_POINTS)]
    turns = Rotation.from_rotvec(_TRIAL_TURNS_DEG, degrees=True).as_matrix()
    distances = [tree.query(probes @ turn)[0].mean() for turn in turns]
    is_better = min(distances) < tree.query(probes)[0].mean() / 2
    return float(lengths(_TRIAL_TURNS_DEG)[np.argmin(distances)]) if is_better else 0
