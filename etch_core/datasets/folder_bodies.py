"""The true body of one of the user's own scans: a mesh of the body model, its parameters, or both."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float

from etch_core.body.files import load_body_model
from etch_core.body.model import BodyModel, Gender, open_body, spelled_gender
from etch_core.body.posing import pose_body
from etch_core.body.skeleton import BODY_JOINTS
from etch_core.datasets import truth
from etch_core.datasets.array_file import ArrayFile
from etch_core.datasets.source import TrueBody
from etch_core.datasets.tree import Tree
from etch_core.fitting.markers import MarkerEstimates
from etch_core.fitting.solver import fit_markers
from etch_core.mesh import Mesh

# STL and the point formats cannot keep a body's vertices and faces.
BODY_SUFFIXES = (".npz", ".ply", ".obj", ".off", ".glb", ".NPZ", ".PLY", ".OBJ", ".OFF", ".GLB")
_SCALE_RANGE = (0.85, 1.15)


def read_true_body(
    tree: Tree, paths: list[str], body_model: str | None, gender: Gender, metres_per_unit: float
) -> TrueBody:
    """A mesh is in the scan's unit. Parameters are in metres, unless their `scale` takes them to the scan's unit."""
    parameters_path = next((path for path in paths if path.lower().endswith(".npz")), None)
    mesh_path = next((path for path in paths if not path.lower().endswith(".npz")), None)
    model = dataset_model = load_body_model(body_model, gender)
    if parameters_path:
        file = ArrayFile.read(tree, parameters_path)
        model = _model_of(file, body_model, gender)
        body = _posed(file, model, metres_per_unit)
        if model.digest != dataset_model.digest:
            # Betas would be compared with those of another shape space.
            body = replace(body, parameters=None)
    if mesh_path is None:
        return body

    stored, name = tree.scan(mesh_path), tree.locate(mesh_path)
    if not parameters_path and truth.same_triangles(stored, open_body().rest_mesh):
        model = open_body()
    truth.require_triangles(stored, model.rest_mesh, name)
    mesh = Mesh(stored.vertices * metres_per_unit, model.faces)
    truth.require_human_size(mesh, name)
    if parameters_path:
        truth.require_same_body(mesh, body.mesh, name)
        return replace(body, mesh=mesh)
    return TrueBody(mesh, _joints_of(mesh, model), model.marker_vertices)


def _model_of(file: ArrayFile, body_model: str | None, gender: Gender) -> BodyModel:
    model_type = file.text("model_type")
    if model_type == "open":
        model = open_body()
    elif body_model is None:
        raise truth.MismatchError(f"{file.name} holds parameters. Give the model that they are for as --body-model.")
    else:
        model = load_body_model(body_model, spelled_gender(file.text("gender")) or gender)
    if model_type not in ("", model.model_type) or file.text("body_model_hash") not in ("", model.digest):
        raise truth.MismatchError(f"{file.name} was made with another {model_type} model. Give that as --body-model.")
    return model


def _posed(file: ArrayFile, model: BodyModel, metres_per_unit: float) -> TrueBody:
    parameters = truth.read_parameters(file, model)
    scale = file.numbers("scale", 1)[0] * metres_per_unit if "scale" in file else 1.0
    if not _SCALE_RANGE[0] < scale < _SCALE_RANGE[1]:
        raise truth.MismatchError(
            f"{file.name}: its 'scale' makes the body {scale:.3g} times life size. Check --units."
        )
    posed = pose_body(model, parameters)
    mesh, joints = Mesh(scale * posed.mesh.vertices, model.faces), scale * posed.joints[:BODY_JOINTS]
    return TrueBody(mesh, joints, model.marker_vertices, parameters if abs(scale - 1) < 1e-6 else None)


def _joints_of(mesh: Mesh, model: BodyModel) -> Float[np.ndarray, "22 3"]:
    """The regressor holds in the rest pose only, so it is given just what a fit to the mesh leaves over."""
    markers = MarkerEstimates.isotropic(model.landmarks.interpolate(mesh.vertices), 0.001)
    fitted = pose_body(model, fit_markers(model, markers).parameters)
    return np.asarray(fitted.joints + model.joint_regressor @ (mesh.vertices - fitted.mesh.vertices))[:BODY_JOINTS]
