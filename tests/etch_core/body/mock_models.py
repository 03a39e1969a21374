"""Stand-ins for the licensed body models, and writers for the forms in which those are published.

`second_body(model_type, gender)` has a mesh of its own. `smpl_like_body(gender, model_type)` is the same body with the
paper's vertex ids on its markers, as in CAPE and 4D-Dress. Both carry their true landmarks, which files leave out.
"""

import io
import tarfile
import zipfile
from dataclasses import replace
from functools import cache

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from benchmarks.second_body_model import second_body, smpl_arrays
from etch_core.body.markers import MARKERS, SMPL_MARKER_VERTICES
from etch_core.mesh import SurfacePoints
from tests.etch_core.python2_pickles import chumpy_array, chumpy_selection, old_sparse_matrix, python2_pickle


@cache
def smpl_like_body(gender="neutral", model_type="smpl"):
    """6,890 vertices, with 24 joints or SMPL-H's 52. All genders and both types have the same faces."""
    model, order = second_body(model_type, gender), _paper_order()
    new_id = np.argsort(order)
    markers = SurfacePoints.at_vertices(SMPL_MARKER_VERTICES)
    return replace(
        model,
        template=model.template[order],
        faces=new_id[model.faces],
        shapedirs=model.shapedirs[order],
        posedirs=model.posedirs[order],
        joint_regressor=np.ascontiguousarray(model.joint_regressor[:, order]),
        skinning_weights=model.skinning_weights[order],
        landmarks=SurfacePoints(
            np.vstack([markers.corners, new_id[model.landmarks.corners[MARKERS:]]]),
            np.vstack([markers.weights, model.landmarks.weights[MARKERS:]]),
        ),
    )


@cache
def _paper_order():
    model = second_body("smpl", "neutral")
    vertices = np.arange(len(model.template))
    _, nearest = linear_sum_assignment(cdist(model.landmarks.interpolate(model.template)[:MARKERS], model.template))
    order = np.empty_like(vertices)
    order[SMPL_MARKER_VERTICES] = nearest
    order[np.setdiff1d(vertices, SMPL_MARKER_VERTICES)] = np.setdiff1d(vertices, nearest)
    return order


def official_arrays(model):
    """The keys of the published files, with all that the classes of `smplx` ask for. SMPL-X is the 10-beta edition."""
    arrays = smpl_arrays(model, smplx_betas=10)
    if model.has_hands:
        for side in "lr":
            arrays |= {f"hands_components{side}": np.eye(45), f"hands_mean{side}": np.full(45, 0.1)}
    if model.model_type == "smplx":
        arrays |= {"lmk_faces_idx": np.arange(51), "lmk_bary_coords": np.full((51, 3), 1 / 3)}
    return arrays


def official_pickle(model):
    """From Python 2, with chumpy objects and an old sparse matrix."""
    arrays = official_arrays(model)
    as_chumpy = chumpy_selection if model.has_hands else chumpy_array
    return python2_pickle(
        arrays
        | {
            "shapedirs": as_chumpy(arrays["shapedirs"].astype(np.float64)),
            "J_regressor": old_sparse_matrix(arrays["J_regressor"].astype(np.float64)),
            "bs_style": "lbs",
        }
    )


def official_npz(model, **changes):
    file = io.BytesIO()
    np.savez(file, **official_arrays(model) | {"joint2num": np.array({"Pelvis": 0})} | changes)
    return file.getvalue()


def write_files(folder, contents):
    """`contents` maps relative paths to bytes."""
    for name, data in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def write_archive(path, contents):
    """A .zip or a .tar.xz."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, data in contents.items():
                archive.writestr(name, data)
    else:
        with tarfile.open(path, "w:xz", preset=0) as archive:
            for name, data in contents.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(data)
                archive.addfile(entry, io.BytesIO(data))
    return path


def smpl_download(genders=("female", "male", "neutral")):
    """The contents of SMPL's official zip, for `write_archive` or `write_files`."""
    folder = "SMPL_python_v.1.1.0/smpl/models"
    words = {"female": "f", "male": "m", "neutral": "neutral"}
    return {
        f"{folder}/basicmodel_{words[gender]}_lbs_10_207_0_v1.1.0.pkl": official_pickle(smpl_like_body(gender))
        for gender in genders
    }
