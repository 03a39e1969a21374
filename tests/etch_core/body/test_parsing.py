import pickle
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse

from benchmarks.second_body_model import second_body, smpl_arrays
from etch_core.body.markers import SMPL_MARKER_VERTICES
from etch_core.body.model import open_body
from etch_core.body.parsing import parse_body_model
from etch_core.errors import InputError
from etch_core.mesh import SurfacePoints
from tests.etch_core.body.mock_models import official_arrays, official_npz, official_pickle


def smpl():
    return second_body("smpl", "neutral")


def python3_pickle(model):
    return pickle.dumps(official_arrays(model) | {"J_regressor": scipy.sparse.csc_matrix(model.joint_regressor)})


def pickle_saved_as_npz(model):
    return official_npz(model, J_regressor=scipy.sparse.csc_matrix(model.joint_regressor))


@pytest.mark.parametrize("write", [official_pickle, official_npz, python3_pickle, pickle_saved_as_npz])
@pytest.mark.parametrize("kind", [("smpl", "neutral"), ("smplh", "female")])
def test_every_form_of_a_file_gives_the_same_model(kind, write):
    true = second_body(*kind)

    model = parse_body_model(write(true), "model", "male")

    assert (model.digest, model.model_type, model.gender) == (true.digest, true.model_type, "male")


@pytest.mark.parametrize("betas", [10, 16, 300])
def test_the_number_of_betas_is_read_from_the_arrays(betas):
    data = official_npz(smpl(), shapedirs=np.zeros((len(smpl().template), 3, betas), np.float32))

    assert parse_body_model(data, "basicmodel_m_lbs_10_207_0", "male").shapedirs.shape[2] == betas


@pytest.mark.parametrize("betas", [10, 300])
def test_expressions_of_smplx_are_not_betas(betas):
    true = second_body("smplx", "male")

    model = parse_body_model(official_npz(true, **smpl_arrays(true, betas)), "model", "male")

    assert (model.model_type, model.shapedirs.shape[2]) == ("smplx", betas)
    np.testing.assert_array_equal(model.shapedirs[..., :10], true.shapedirs[..., :10])


def test_our_own_files_keep_their_type_gender_and_landmarks():
    model = parse_body_model(open_body().to_npz(), "model", "male")

    assert (model.digest, model.model_type, model.gender) == (open_body().digest, "open", "neutral")
    np.testing.assert_array_equal(model.landmarks.corners, open_body().landmarks.corners)


def test_a_marker_set_for_another_vertex_count_is_refused():
    for_larger_mesh = SurfacePoints.at_vertices(SMPL_MARKER_VERTICES + 3585)

    with pytest.raises(InputError, match="landmarks use vertices 3585 to 10371, but its mesh has 6890"):
        parse_body_model(replace(smpl(), landmarks=for_larger_mesh).to_npz(), "model", "male")


@pytest.mark.parametrize(
    ("key", "spoil", "cause"),
    [
        ("f", lambda faces: faces + 3585, "faces use vertices 3585 to 10474, but its mesh has 6890"),
        ("v_template", lambda template: template * np.nan, "v_template holds values that are not finite"),
        ("shapedirs", lambda shapedirs: shapedirs[:100], "shapedirs has shape"),
        ("posedirs", lambda posedirs: posedirs[..., :93], "posedirs has shape"),
        ("J_regressor", np.transpose, "J_regressor has shape"),
        ("weights", lambda weights: 2 * weights, "do not add up to 1"),
        ("kintree_table", lambda table: table[::-1], "not SMPL's joint tree"),
        ("kintree_table", lambda table: table[:, :16], "has 16 joints"),
        ("v_template", lambda _: "text", "not a usable body model"),
    ],
)
def test_arrays_that_do_not_belong_together_are_refused(key, spoil, cause):
    data = official_npz(smpl(), **{key: spoil(official_arrays(smpl())[key])})

    with pytest.raises(InputError, match=f"odd.npz .*{cause}"):
        parse_body_model(data, "odd.npz", "neutral")


@pytest.mark.parametrize("write", [official_pickle, official_npz])
@pytest.mark.parametrize("length", [0, 3, 1_000_000, -10])
def test_a_cut_off_file_is_refused_by_name(write, length):
    with pytest.raises(InputError, match="half-copied"):
        parse_body_model(write(smpl())[:length], "half-copied", "neutral")


def test_an_object_inside_an_npz_meets_the_restricted_unpickler():
    with pytest.raises(InputError, match=r"asks for builtins\.print"):
        parse_body_model(official_npz(smpl(), J_regressor=np.array(print)), "odd.npz", "neutral")
