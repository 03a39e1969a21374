"""The errors of one frame. Nothing is aligned, centred or rescaled before it is compared."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from jaxtyping import Float, Int

from etch_core.body.model import BodyModel, BodyParameters
from etch_core.body.posing import pose_body
from etch_core.body.skeleton import BODY_JOINT_NAMES, BODY_JOINTS
from etch_core.datasets.rows import Truth
from etch_core.mesh import Mesh, lengths, unit
from etch_core.targets.field import TightnessField
from etch_core.targets.ground_truth import closest_points

METRIC_TITLES = {
    "v2v_cm": "V2V (cm)",
    "surface_distance_cm": "Surface distance (cm)",
    "mpjpe_cm": "MPJPE (cm)",
    "beta_error": "Beta error",
    "direction_error_deg": "Direction error (°)",
    "magnitude_error_cm": "Magnitude error (cm)",
    "label_accuracy_pct": "Label accuracy (%)",
    "marker_residual_cm": "Marker residual (cm)",
    "seconds": "Time (s)",
}
HIGHER_IS_BETTER = {"label_accuracy_pct"}

# The joints that move each part, without their side.
_PART_JOINTS = {
    "head": ("neck", "head"),
    "torso": ("pelvis", "spine1", "spine2", "spine3", "collar"),
    "upper_arms": ("shoulder",),
    "forearms": ("elbow",),
    "hands": ("wrist",),
    "thighs": ("hip",),
    "lower_legs": ("knee",),
    "feet": ("ankle", "foot"),
}
PART_TITLES = {f"{part}_cm": part.replace("_", " ").capitalize() for part in _PART_JOINTS}

# A shorter vector has no direction worth the name.
_SHORTEST_TIGHTNESS_M = 0.001
_SAME_BODY_M = 0.005


@dataclass(frozen=True, eq=False)
class FittedBody:
    mesh: Mesh
    joints: Float[np.ndarray, "joints 3"] | None
    model: BodyModel | None
    """A body model that has this mesh's faces."""
    parameters: BodyParameters | None
    """Those with which that model gives the mesh."""

    @classmethod
    def posed(cls, model: BodyModel, parameters: BodyParameters) -> "FittedBody":
        body = pose_body(model, parameters)
        return cls(body.mesh, body.joints, model, parameters)


def body_errors(body: FittedBody, truth: Truth, true_faces: Int[np.ndarray, "faces 3"]) -> dict[str, float | None]:
    """By column. Surface distance stands in for V2V where the vertices of the two bodies do not correspond."""
    true_mesh = Mesh(truth.body_vertices, true_faces)
    vertex_cm, same = vertex_errors_cm(body.mesh, true_mesh), corresponds(body.mesh, true_mesh)
    errors: dict[str, float | None] = dict.fromkeys(("v2v_cm", "surface_distance_cm", "mpjpe_cm", "beta_error"))
    if same:
        errors["v2v_cm"] = float(vertex_cm.mean())
    else:
        errors["surface_distance_cm"] = float(vertex_cm.mean() + vertex_errors_cm(true_mesh, body.mesh).mean()) / 2
    if body.joints is not None:
        errors["mpjpe_cm"] = 100 * float(lengths(body.joints[:BODY_JOINTS] - truth.joints[:BODY_JOINTS]).mean())
    elif body.model and same:
        # The regressor is biased on a posed mesh, but alike on both.
        joint_errors = body.model.joint_regressor[:BODY_JOINTS] @ (body.mesh.vertices - true_mesh.vertices)
        errors["mpjpe_cm"] = 100 * float(lengths(joint_errors).mean())
    if body.model:
        parts = _vertex_parts(body.model)
        errors |= {name: float(vertex_cm[parts == part].mean()) for part, name in enumerate(PART_TITLES)}
        if body.parameters and same:
            errors["beta_error"] = _beta_error(body.model, body.parameters, truth)
    return errors


def corresponds(first: Mesh, second: Mesh) -> bool:
    return len(first.vertices) == len(second.vertices) and np.array_equal(first.faces, second.faces)


def vertex_errors_cm(mesh: Mesh, true_mesh: Mesh) -> Float[np.ndarray, "vertices"]:
    """Each vertex's distance to its counterpart or, where it has none, to the true surface."""
    if corresponds(mesh, true_mesh):
        return np.asarray(100 * lengths(mesh.vertices - true_mesh.vertices))
    return np.asarray(100 * lengths(mesh.vertices - closest_points(mesh.vertices, true_mesh)))


def field_errors(predicted: TightnessField, truth: Truth) -> dict[str, float | None]:
    """By column. The prediction is for the first of the frame's points."""
    true, true_label = truth.tightness[: len(predicted.tightness)], truth.label[: len(predicted.label)]
    return {
        "direction_error_deg": direction_error_deg(predicted.tightness, true),
        "magnitude_error_cm": 100 * float(np.abs(lengths(predicted.tightness) - lengths(true)).mean()),
        "label_accuracy_pct": 100 * float((predicted.label == true_label).mean()),
    }


def direction_error_deg(predicted: Float[np.ndarray, "points 3"], true: Float[np.ndarray, "points 3"]) -> float | None:
    """The mean angle between the tightness vectors."""
    has_direction = lengths(true) > _SHORTEST_TIGHTNESS_M
    if not has_direction.any():
        return None
    cosines = np.einsum("pi,pi->p", unit(predicted.astype(np.float64)), unit(true.astype(np.float64)))[has_direction]
    return float(np.degrees(np.arccos(np.clip(cosines, -1, 1))).mean())


@lru_cache(maxsize=3)
def _vertex_parts(model: BodyModel) -> Int[np.ndarray, "vertices"]:
    part_of = {joint: part for part, joints in enumerate(_PART_JOINTS.values()) for joint in joints}
    parts = [part_of[name.rpartition("_")[2]] for name in BODY_JOINT_NAMES]
    return np.asarray(np.array(parts)[model.parts(model.skinning_weights)])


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
