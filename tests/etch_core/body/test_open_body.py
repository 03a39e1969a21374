import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from etch_core.body.markers import MARKER_NAMES
from etch_core.body.model import BodyModel, BodyParameters, open_body, stature_m
from etch_core.body.posing import pose_body
from etch_core.body.skeleton import JOINT, MIRROR_JOINTS, hands_pose, mirror_pose
from etch_core.datasets.synthetic.poses import random_pose


def test_it_is_one_closed_surface_in_smplh_layout():
    body = open_body()
    mesh = trimesh.Trimesh(body.template, body.faces, process=False)

    assert mesh.is_watertight
    assert mesh.euler_number == 2
    assert 0.05 < mesh.volume < 0.1
    assert body.skinning_weights.shape == (len(body.template), 52)
    for weights in (body.skinning_weights, body.joint_regressor):
        assert weights.min() >= 0
        np.testing.assert_allclose(weights.sum(axis=1), 1, atol=1e-5)


def test_it_rests_in_a_symmetric_t_facing_forward():
    body = open_body()
    joints = body.joint_regressor @ body.template

    np.testing.assert_allclose(joints, joints[MIRROR_JOINTS] * [-1, 1, 1], atol=0.005)
    assert 1.6 < stature_m(body, np.zeros(0)) < 1.85
    assert joints[JOINT["left_wrist"], 0] > 0.6
    assert joints[JOINT["left_wrist"], 1] == pytest.approx(joints[JOINT["left_shoulder"], 1], abs=0.03)
    assert joints[JOINT["left_foot"], 2] > joints[JOINT["left_ankle"], 2] + 0.08


def test_markers_lie_where_their_names_say():
    body = open_body()
    at = dict(zip(MARKER_NAMES, body.template[body.marker_vertices], strict=True))

    assert len(set(body.marker_vertices)) == 86
    assert at["ARIEL"][1] == pytest.approx(body.template[:, 1].max(), abs=0.01)
    assert at["STRN"][2] > at["T10"][2] + 0.1
    assert at["LTOE"][2] > at["LHEE"][2] + 0.15
    for name in (name for name in at if name.startswith("L")):
        np.testing.assert_allclose(at[name] * [-1, 1, 1], at["R" + name[1:]], atol=0.008, err_msg=name)


def test_a_stored_model_keeps_its_hash_and_landmarks():
    copy = BodyModel.from_npz(open_body().to_npz())

    assert copy.digest == open_body().digest
    np.testing.assert_array_equal(copy.landmarks.corners, open_body().landmarks.corners)


def test_a_body_keeps_its_precision_far_from_the_origin():
    body, rng, shift = open_body(), np.random.default_rng(0), np.array([5e5, -3, 4e6])
    betas, pose = rng.normal(size=32), np.vstack([random_pose(rng), hands_pose()])

    near, far = (pose_body(body, BodyParameters(betas, pose, place)).mesh.vertices for place in (0 * shift, shift))

    np.testing.assert_allclose(far, near + shift, atol=1e-5, rtol=0)


def test_moving_the_parameters_about_the_pelvis_moves_the_vertices_rigidly():
    body, rng, turn, shift = open_body(), np.random.default_rng(2), Rotation.random(rng=2), np.array([1.0, -2, 3])
    betas, pose, transl = 2 * rng.normal(size=32), np.vstack([random_pose(rng), hands_pose()]), rng.normal(size=3)
    before = pose_body(body, BodyParameters(betas, pose, transl))

    pose[0], pelvis = (turn * Rotation.from_rotvec(pose[0])).as_rotvec(), before.joints[0]
    after = pose_body(body, BodyParameters(betas, pose, transl + turn.apply(pelvis) + shift - pelvis))

    np.testing.assert_allclose(after.mesh.vertices, turn.apply(before.mesh.vertices) + shift, atol=1e-5, rtol=0)


def test_a_mirrored_pose_mirrors_the_joints():
    pose = np.vstack([random_pose(np.random.default_rng(1)), hands_pose(0.1, 0.9)])
    joints, mirrored = (
        pose_body(open_body(), BodyParameters(np.zeros(1), p, np.zeros(3))).joints for p in (pose, mirror_pose(pose))
    )

    np.testing.assert_allclose(mirrored, joints[MIRROR_JOINTS] * [-1, 1, 1], atol=0.012)
