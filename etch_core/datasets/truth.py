"""True bodies from meshes and parameters, and the checks that keep a wrong one out of a dataset."""

import numpy as np
from jaxtyping import Int

from etch_core.body.files import load_body_model
from etch_core.body.markers import SMPL_VERTEX_COUNT
from etch_core.body.model import BodyModel, BodyParameters, Gender
from etch_core.body.skeleton import BODY_JOINTS, HAND_JOINTS
from etch_core.datasets.array_file import ArrayFile
from etch_core.errors import InputError
from etch_core.mesh import Mesh, lengths

_FACE_KEYS = ("jaw_pose", "leye_pose", "reye_pose")
_HAND_KEYS = ("left_hand_pose", "right_hand_pose")
_SAME_BODY_M = 0.002
# Adults have 1.2 to 3 square metres of skin, and the least mistake of unit changes that by a factor of 6.5.
_SKIN_M2 = (0.8, 4.5)


class MismatchError(InputError):
    """A frame disagrees with the body model or the unit, so the fault may lie in the settings and not in the frame."""


def smpl_model(location: str | None, gender: Gender, dataset: str) -> BodyModel:
    if location is None:
        raise InputError(
            f"The true bodies of {dataset} need SMPL. Give --body-model with the zip, a folder or the files "
            "(basicmodel_f_*.pkl and basicmodel_m_*.pkl) from https://smpl.is.tue.mpg.de."
        )
    model = load_body_model(location, gender)
    if len(model.template) != SMPL_VERTEX_COUNT or model.model_type != "smpl":
        raise InputError(
            f"{dataset} was made with SMPL, which has {SMPL_VERTEX_COUNT} vertices and 24 joints, but {location} has "
            f"{len(model.template)} vertices and {len(model.parents)} joints. Give SMPL as --body-model."
        )
    return model


def same_triangles(mesh: Mesh, other: Mesh) -> bool:
    """Writers may reorder the faces, or the corners within one."""

    def triangles(faces: Int[np.ndarray, "faces 3"]) -> np.ndarray:
        return np.sort(np.sort(faces, axis=1) @ len(other.vertices) ** np.arange(3))

    return len(mesh.vertices) == len(other.vertices) and np.array_equal(triangles(mesh.faces), triangles(other.faces))


def require_triangles(mesh: Mesh, model: Mesh, name: str) -> None:
    if not same_triangles(mesh, model):
        raise MismatchError(
            f"{name} ({len(mesh.vertices)} vertices, {len(mesh.faces)} faces) is not the mesh of the body model "
            f"({len(model.vertices)} vertices, {len(model.faces)} faces). Give the model that it was made with as "
            "--body-model, and keep the order of its vertices."
        )


def require_same_body(stored: Mesh, posed: Mesh, name: str, tolerance_m: float = _SAME_BODY_M) -> float:
    """Returns the mean distance between a stored mesh and the one that its parameters give."""
    gap_m = float(lengths(stored.vertices - posed.vertices).mean())
    if gap_m > tolerance_m:
        raise MismatchError(
            f"{name} lies {1000 * gap_m:.1f} mm on average from what its parameters give. "
            "Give the model that it was made with, in the right gender, as --body-model."
        )
    return gap_m


def read_parameters(file: ArrayFile, model: BodyModel) -> BodyParameters:
    """Takes the keys of `smplx`, or one `pose` for all joints. Rotations are axis-angle, and hands are not PCA."""
    if model.model_type != "smplx" and (key := next((key for key in _FACE_KEYS if key in file), None)):
        raise MismatchError(f"{file.name} has {key!r}, so it is for SMPL-X, but the model is {model.model_type}.")
    if "expression" in file and file.numbers("expression").any():
        raise InputError(f"{file.name} has an 'expression', which cannot be posed here. Give the body as a mesh.")
    pose = np.zeros((len(model.parents), 3))
    if key := next((key for key in ("pose", "poses") if key in file), None):
        pose = file.triples(key, len(pose))
    else:
        body_joints = BODY_JOINTS if model.has_hands else len(pose)
        pose[0] = file.triples("global_orient", 1)
        pose[1:body_joints] = file.triples("body_pose", body_joints - 1)
        hands = np.split(pose[-2 * HAND_JOINTS :], 2)
        for key, joints in (
            *zip(_HAND_KEYS, hands, strict=True),
            *zip(_FACE_KEYS, pose[BODY_JOINTS:, None], strict=False),
        ):
            if key in file:
                joints[:] = file.triples(key, len(joints) if model.has_hands else 0)
    betas = file.numbers("betas")
    if betas[model.shapedirs.shape[2] :].any():
        raise MismatchError(
            f"{file.name} has {len(betas)} 'betas', and the body model only {model.shapedirs.shape[2]}."
        )
    transl = next((file.numbers(key, 3) for key in ("transl", "trans") if key in file), np.zeros(3))
    return BodyParameters(betas[: model.shapedirs.shape[2]], pose, transl)


def require_human_size(body: Mesh, name: str) -> None:
    if not _SKIN_M2[0] < (area := lengths(body.face_vectors()).sum() / 2) < _SKIN_M2[1]:
        raise MismatchError(f"{name}: the body would have {area:.3g} square metres of skin. Check its unit (--units).")
