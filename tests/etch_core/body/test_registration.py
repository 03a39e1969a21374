from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from benchmarks.second_body_model import second_body
from etch_core.body.markers import MARKERS, SMPL_MARKER_VERTICES, SMPL_VERTEX_COUNT
from etch_core.body.model import BodyParameters, open_body
from etch_core.body.posing import pose_body
from etch_core.body.registration import PAPER_VERTEX_TOLERANCE_M, register_landmarks
from etch_core.body.skeleton import BODY_JOINTS, JOINT, MIRROR_JOINTS
from etch_core.errors import InputError
from etch_core.fitting.markers import MarkerEstimates
from etch_core.fitting.solver import fit_markers
from etch_core.mesh import lengths
from tests.etch_core.body.mock_models import smpl_like_body

registered = cache(register_landmarks)


def gaps_m(model, first, second):
    return lengths(first.interpolate(model.template) - second.interpolate(model.template))


def test_the_open_body_gets_its_own_landmarks_back():
    assert gaps_m(open_body(), registered(open_body()), open_body().landmarks).max() < 1e-4


@pytest.mark.parametrize("kind", [("smpl", "neutral"), ("smplh", "female"), ("smplx", "male")])
def test_landmarks_are_found_on_another_mesh_skeleton_and_shape(kind):
    model = second_body(*kind)

    landmarks = registered(model)

    misses_m = gaps_m(model, landmarks, model.landmarks)
    assert misses_m.mean() < 0.006
    assert misses_m.max() < 0.025
    assert landmarks.weights.min() >= 0
    np.testing.assert_allclose(landmarks.weights.sum(axis=1), 1)


def test_true_markers_fit_the_registered_model():
    true, rng = second_body("smpl", "neutral"), np.random.default_rng(0)
    pose = true.relaxed_pose()
    pose[:BODY_JOINTS] = rng.normal(0, 0.2, (BODY_JOINTS, 3))
    body = pose_body(true, BodyParameters(rng.normal(size=10), pose, np.zeros(3))).mesh.vertices
    model = replace(true, landmarks=registered(true))

    fit = fit_markers(model, MarkerEstimates.isotropic(true.landmarks.interpolate(body), 0.01), betas=10)

    assert lengths(pose_body(model, fit.parameters).mesh.vertices - body).mean() < 0.006


def test_registration_is_repeatable():
    model = second_body("smpl", "neutral")

    np.testing.assert_array_equal(register_landmarks(model).weights, registered(model).weights)


def test_origin_size_and_winding_do_not_move_the_landmarks():
    model = second_body("smpl", "neutral")
    other = replace(model, template=0.8 * model.template + [0.5, 1.2, -3], faces=model.faces[:, ::-1].copy())

    assert gaps_m(model, register_landmarks(other), registered(model)).max() < 0.001


def test_a_mesh_of_6890_vertices_in_another_order_gets_none_of_the_papers_ids():
    model = second_body("smpl", "neutral")
    assert len(model.template) == SMPL_VERTEX_COUNT

    assert not (registered(model).corners[:MARKERS] == SMPL_MARKER_VERTICES[:, None]).all(axis=1).any()


def test_the_papers_ids_are_used_exactly_where_they_agree_with_the_registration():
    shuffled, model = second_body("smpl", "neutral"), smpl_like_body("neutral")
    found = registered(shuffled).interpolate(shuffled.template)[:MARKERS]
    paper = model.template[SMPL_MARKER_VERTICES]
    # Rounding in another vertex order moves the registration by a fraction of this margin.
    margin_m, excess_m = 0.001, lengths(found - paper) - PAPER_VERTEX_TOLERANCE_M
    agrees, differs = excess_m < -margin_m, excess_m > margin_m
    assert min(agrees.sum(), differs.sum()) > 5

    markers = registered(model).interpolate(model.template)[:MARKERS]

    np.testing.assert_array_equal(markers[agrees], paper[agrees])
    np.testing.assert_allclose(markers[differs], found[differs], atol=margin_m)


def in_millimetres(model):
    return replace(model, template=1000 * model.template)


def z_up(model):
    return replace(model, template=Rotation.from_euler("x", 90, degrees=True).apply(model.template))


def with_faces_of_another_mesh(model):
    return replace(model, faces=np.random.default_rng(0).permutation(len(model.template))[model.faces])


def without_a_shin_and_foot(model):
    lost = model.skinning_weights[:, [JOINT["left_knee"], JOINT["left_ankle"], JOINT["left_foot"]]].sum(axis=1) > 0.5
    return replace(model, faces=model.faces[~lost[model.faces].any(axis=1)])


def without_a_head(model):
    return replace(model, faces=model.faces[(model.skinning_weights[model.faces, JOINT["head"]] < 0.1).all(axis=1)])


def with_left_skinned_to_right(model):
    return replace(model, skinning_weights=model.skinning_weights[:, [*MIRROR_JOINTS[:BODY_JOINTS], 23, 22]])


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (in_millimetres, "times the size"),
        (z_up, "from those of a T-pose"),
        (with_faces_of_another_mesh, "times the area"),
        (without_a_head, "no surface"),
        (without_a_shin_and_foot, "other parts"),
        (with_left_skinned_to_right, "other parts"),
    ],
)
def test_a_model_that_cannot_be_registered_is_refused_with_the_cause(spoil, cause):
    with pytest.raises(InputError, match=f"odd.npz cannot be matched.*{cause}"):
        register_landmarks(spoil(second_body("smpl", "neutral")), "odd.npz")
