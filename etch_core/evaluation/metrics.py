"""The errors of one frame. Nothing is aligned, centred or rescaled before it is compared."""

from dataclasses import dataclass

import igl
import numpy as np
from jaxtyping import Float, Int

from etch_core.body.model import BodyModel, BodyParameters
from etch_core.body.posing import pose_body
from etch_core.body.skeleton import BODY_JOINTS
from etch_core.datasets.rows import Truth
from etch_core.mesh import Mesh, faces_hash, lengths, unit

METRIC_TITLES = {
    "v2v_cm": "V2V (cm)",
    "surface_distance_cm": "Surface distance (cm)",
    "mpjpe_cm": "MPJPE (cm)",
    "beta_error": "Beta error",
    "direction_error_deg": "Direction error (°)",
}
# A shorter vector has no direction worth the name.
_SHORTEST_TIGHTNESS_M = 0.001
_SAME_BODY_M = 0.005


@dataclass(frozen=True)
class BodyErrors:
    v2v_cm: float | None
    surface_distance_cm: float | None
    """Stands in for V2V where the vertices of the two bodies do not correspond."""
    mpjpe_cm: float
    beta_error: float | None


def body_errors(
    model: BodyModel, fitted: BodyParameters, truth: Truth, true_faces: Int[np.ndarray, "faces 3"]
) -> BodyErrors:
    body, true_mesh = pose_body(model, fitted), Mesh(truth.body_vertices, true_faces)
    corresponds = truth.faces_hash == faces_hash(model.faces) and len(truth.body_vertices) == len(model.template)
    return BodyErrors(
        v2v_cm=_mean_distance_cm(body.mesh.vertices, truth.body_vertices) if corresponds else None,
        surface_distance_cm=None if corresponds else surface_distance_cm(body.mesh, true_mesh),
        mpjpe_cm=_mean_distance_cm(body.joints[:BODY_JOINTS], truth.joints[:BODY_JOINTS]),
        beta_error=_beta_error(model, fitted, truth) if corresponds else None,
    )


def surface_distance_cm(first: Mesh, second: Mesh) -> float:
    """The mean distance from the vertices of one mesh to the surface of the other, averaged over both ways."""

    def one_way(start: Mesh, surface: Mesh) -> float:
        squares, _, _ = igl.point_mesh_squared_distance(
            start.vertices.astype(np.float64), surface.vertices.astype(np.float64), surface.faces.astype(np.int64)
        )
        return float(np.sqrt(squares).mean())

    return 100 * (one_way(first, second) + one_way(second, first)) / 2


def direction_error_deg(predicted: Float[np.ndarray, "points 3"], true: Float[np.ndarray, "points 3"]) -> float | None:
    """The mean angle between the tightness vectors."""
    has_direction = lengths(true) > _SHORTEST_TIGHTNESS_M
    if not has_direction.any():
        return None
    cosines = np.einsum("pi,pi->p", unit(predicted.astype(np.float64)), unit(true.astype(np.float64)))[has_direction]
    return float(np.degrees(np.arccos(np.clip(cosines, -1, 1))).mean())


def _mean_distance_cm(first: Float[np.ndarray, "points 3"], second: Float[np.ndarray, "points 3"]) -> float:
    return 100 * float(lengths(first - second).mean())


def _beta_error(model: BodyModel, fitted: BodyParameters, truth: Truth) -> float | None:
    """Betas are comparable only within one model, so this model must give the true body from the true parameters."""
    if truth.betas is None or truth.pose is None or truth.transl is None:
        return None
    if not (count := min(len(fitted.betas), len(truth.betas))):
        return None
    pose = model.relaxed_pose()
    pose[:BODY_JOINTS] = truth.pose[:BODY_JOINTS]
    replayed = pose_body(model, BodyParameters(truth.betas[: model.shapedirs.shape[2]], pose, truth.transl))
    # The median overlooks the hands, whose pose is left out.
    if np.median(lengths(replayed.mesh.vertices - truth.body_vertices)) > _SAME_BODY_M:
        return None
    return float(np.abs(fitted.betas[:count] - truth.betas[:count]).mean())
