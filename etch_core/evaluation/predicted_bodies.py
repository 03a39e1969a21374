"""Another method's body for one frame, from its mesh, its parameters, or both."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from etch_core.body.model import BodyModel, BodyParameters, spelled_gender
from etch_core.body.skeleton import BODY_JOINTS
from etch_core.datasets.array_file import ArrayFile
from etch_core.datasets.rows import Row
from etch_core.datasets.tree import Tree
from etch_core.datasets.truth import read_parameters, require_same_body, same_triangles
from etch_core.errors import InputError
from etch_core.evaluation.layouts import ARRAY_SUFFIXES
from etch_core.evaluation.metrics import FittedBody
from etch_core.mesh import Mesh, lengths
from etch_core.scans.reading import scan_from_arrays
from etch_core.scans.units import METRES_PER_UNIT, Units


@dataclass(frozen=True)
class Coordinates:
    """How a method's outputs relate to the dataset's scans."""

    units: Units = "m"
    lacks_transl: bool = False

    def convert(self, body: FittedBody, row: Row) -> FittedBody:
        """To metres, relative to the frame's `origin`."""
        scale, shift = METRES_PER_UNIT[self.units], -row.origin
        if self.lacks_transl:
            if row.truth is None or row.truth.transl is None:
                raise InputError("the prediction lacks the true body's transl, and so does the dataset")
            shift = row.truth.transl
        fitted = body.parameters if scale == 1 else None
        return FittedBody(
            Mesh(scale * body.mesh.vertices + shift, body.mesh.faces),
            None if body.joints is None else scale * body.joints + shift,
            body.model,
            fitted and replace(fitted, transl=fitted.transl + shift),
        )


def miss_m(body: FittedBody, row: Row) -> float:
    """How much farther a typical point of the scan is from this body than from the true one."""
    distances, _ = KDTree(body.mesh.vertices).query(row.points[:500])
    return float(np.median(distances) - (np.median(lengths(row.truth.tightness)) if row.truth else 0))


def read_predicted_body(tree: Tree, paths: Sequence[str], model: BodyModel, true_mesh: Mesh | None) -> FittedBody:
    """In the files' own coordinates. A mesh is scored as it is; parameters count only if `model` gives it from them."""
    file = next((ArrayFile.read(tree, path) for path in paths if path.lower().endswith(ARRAY_SUFFIXES)), None)
    mesh = next((tree.scan(path) for path in paths if not path.lower().endswith(ARRAY_SUFFIXES)), None)
    if mesh is None:
        assert file
        if "vertices" not in file:
            return _posed(file, model)
        mesh = scan_from_arrays(file.triples("vertices"), file.triples("faces") if "faces" in file else None, file.name)

    def is_like(known: Mesh) -> bool:
        return same_triangles(mesh, known) if mesh.has_faces else len(mesh.vertices) == len(known.vertices)

    is_models = is_like(model.rest_mesh)
    faces = true_mesh.faces if true_mesh and is_like(true_mesh) else model.faces if is_models else mesh.faces
    if not len(faces):
        raise InputError(f"{tree.locate(paths[0])} has no faces, and not the true body's number of vertices.")
    body = FittedBody(Mesh(mesh.vertices.astype(np.float64), faces), None, model if is_models else None, None)
    if file and is_models:
        with suppress(InputError):
            posed = _posed(file, model)
            require_same_body(body.mesh, posed.mesh, file.name)
            return replace(posed, mesh=body.mesh)
    if file and "joints" in file:
        joints = file.triples("joints")[:BODY_JOINTS]
        low, high = mesh.vertices.min(axis=0), mesh.vertices.max(axis=0)
        # The authors' demo moves its mesh back to the scan, and leaves its joints behind.
        if len(joints) == BODY_JOINTS and (np.abs(joints - (low + high) / 2) < 0.55 * (high - low)).all():
            return replace(body, joints=joints)
    return body


def _posed(file: ArrayFile, model: BodyModel) -> FittedBody:
    is_gender = model.model_type == "open" or spelled_gender(file.text("gender")) in (None, model.gender)
    if not is_gender or file.text("body_model_hash") not in ("", model.digest):
        raise InputError(
            f"{file.name} is for another body model than this {model.gender} {model.model_type} one. "
            "Give that as --body-model, and --gender neutral if it is neutral; or give meshes."
        )
    parameters = _parameters(file, model)
    body = FittedBody.posed(model, parameters)
    if not np.isfinite(body.mesh.vertices).all():
        raise InputError(f"{file.name}: its parameters give a body that is not finite.")
    if "scale" not in file or (scale := file.numbers("scale", 1)[0]) == 1:
        return body
    assert body.joints is not None
    return FittedBody(Mesh(scale * body.mesh.vertices, model.faces), scale * body.joints, model, None)


def _parameters(file: ArrayFile, model: BodyModel) -> BodyParameters:
    if "hand_pose" in file:  # The ETCH authors keep SMPL's last two joints apart.
        body_pose = np.append(file.numbers("body_pose"), file.numbers("hand_pose"))
        file = replace(file, values={**file.values, "body_pose": body_pose})
    return read_parameters(file, model)
