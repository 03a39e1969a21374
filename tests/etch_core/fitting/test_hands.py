from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from benchmarks.hands import fingertips, gesturing_person, random_left_hand
from benchmarks.second_body_model import second_body
from etch_core import fit_scan
from etch_core.body.model import BodyParameters, open_body
from etch_core.body.posing import pose_body
from etch_core.body.skeleton import MIRROR_ROTVEC, hands_pose
from etch_core.datasets.synthetic.visibility import join
from etch_core.fitting.body_fit import fit_body, with_hands
from etch_core.fitting.close_up import close_up
from etch_core.fitting.finger_search import _TRIED, search_fingers
from etch_core.fitting.fists import with_fists
from etch_core.fitting.hand_rig import SIDES, hand_layout
from etch_core.fitting.markers import MarkerEstimates
from etch_core.fitting.nearest import soft_nearest
from etch_core.mesh import Mesh, lengths
from etch_core.scans.sampling import sample_points

NO_FACES = np.empty((0, 3), np.int64)
RELAXED = hands_pose()


def bare_body(model, fingers):
    pose = model.relaxed_pose()
    pose[[16, 17], 2] = -0.5, 0.5
    if model.has_hands:
        pose[-30:] = fingers
    return pose_body(model, BodyParameters(np.array([0.5, -0.5]), pose, np.array([1.0, 2, 3]))).mesh


def gesture(seed):
    rng = np.random.default_rng(seed)
    return np.vstack([random_left_hand(rng), random_left_hand(rng) * MIRROR_ROTVEC])


def body_fit(model, body, scan):
    rng = np.random.default_rng(0)
    markers = model.landmarks.interpolate(body.vertices) + rng.normal(0, 0.005, (len(model.landmarks), 3))
    return fit_body(model, MarkerEstimates.isotropic(markers, 0.005), sample_points(scan, 5000, rng).points)


def tip_error_m(model, parameters, body):
    return lengths(pose_body(model, parameters).mesh.vertices - body.vertices)[fingertips(model)].mean()


def relaxed(parameters):
    return BodyParameters(parameters.betas, np.vstack([parameters.pose[:-30], RELAXED]), parameters.transl)


def without_hands(body):
    on_hands = np.concatenate([hand_layout(open_body(), side).vertices for side in SIDES])
    return Mesh(body.vertices, body.faces[~np.isin(body.faces, on_hands).all(axis=1)])


def in_mittens(body):
    hulls = (trimesh.convex.convex_hull(body.vertices[hand_layout(open_body(), side).vertices]) for side in SIDES)
    return join([without_hands(body), *(Mesh(np.array(hull.vertices), np.array(hull.faces)) for hull in hulls)])


@cache
def gesture_fit(seed):
    body = bare_body(open_body(), gesture(seed))
    return body, body_fit(open_body(), body, body)


@pytest.mark.parametrize("model_type", ["open", "smplh", "smplx"])
def test_fingers_are_found_and_nothing_else_on_the_face_or_hands_moves(model_type):
    model, errors_m = open_body() if model_type == "open" else second_body(model_type), []
    for seed in range(3):
        body = bare_body(model, gesture(seed))

        fit = with_hands(body_fit(model, body, body), body)

        assert fit.hands == SIDES
        assert not fit.parameters.pose[22:-30].any()
        errors_m.append([tip_error_m(model, fitted, body) for fitted in (fit.parameters, relaxed(fit.parameters))])
    assert np.divide(*np.mean(errors_m, axis=0)) < 0.3


def test_a_noisy_cloud_in_millimetres_gives_the_fingers():
    body, start = gesture_fit(0)
    rng = np.random.default_rng(0)
    cloud = 1000 * sample_points(body, 60_000, rng).points + rng.normal(0, 1, (60_000, 3))

    fit = with_hands(start, Mesh(cloud, NO_FACES), 0.001).parameters

    assert tip_error_m(open_body(), fit, body) < 0.3 * tip_error_m(open_body(), relaxed(fit), body)


def test_an_unsure_hand_that_was_fitted_on_its_side_is_turned_back():
    body, fit = gesture_fit(0)
    pose = fit.parameters.pose.copy()
    pose[[20, 21], 0] += 2.0
    unsure = MarkerEstimates(fit.targets.positions, fit.targets.whitening / 4)

    turned = with_hands(replace(fit, parameters=replace(fit.parameters, pose=pose), targets=unsure), body)

    assert turned.hands == SIDES
    assert tip_error_m(open_body(), turned.parameters, body) < 0.015


def moves_m(fits):
    return lengths(np.diff([pose_body(open_body(), fit).mesh.vertices for fit in fits], axis=0)).max(axis=1)


@pytest.mark.parametrize("seed", range(3))
def test_fingers_do_not_jump_as_the_body_slides_past_the_scan(seed):
    body, fit = gesture_fit(seed)
    starts = [replace(fit.parameters, transl=fit.parameters.transl + 5e-5 * step) for step in range(5)]

    fits = [with_hands(replace(fit, parameters=start), body).parameters for start in starts]

    assert moves_m(fits).max() < 0.0005


def test_a_hand_closes_by_degrees_as_the_scan_does():
    start = BodyParameters(np.array([0.5, -0.5]), open_body().relaxed_pose(), np.zeros(3))
    opened, fist = (
        pose_body(open_body(), replace(start, pose=np.vstack([start.pose[:22], fingers]))).mesh.vertices[::3]
        for fingers in (RELAXED, hands_pose(0.9, 0.9))
    )

    fits = [with_fists(open_body(), start, opened + share * (fist - opened)) for share in np.linspace(0, 1, 150)]

    knuckles = np.array([fit.pose[22, 2] for fit in fits]) / hands_pose(1)[0, 2]
    np.testing.assert_allclose(knuckles[[0, -1]], [0.25, 0.9], atol=0.05)
    assert np.abs(np.diff(knuckles)).max() < 0.05


def test_a_soft_match_is_the_nearest_alone_until_another_is_about_as_near():
    candidates, points = np.array([[0.0, 0, 0], [1, 0, 0]]), np.outer([-1, 0.3, 0.48, 0.5, 0.9], [1, 0, 0])
    values = np.array([[10.0], [20]])

    distances, blends = soft_nearest(points, candidates, values, 0.1)

    np.testing.assert_allclose(distances, [1, 0.3, 0.48, 0.5, 0.1], atol=1e-6)
    np.testing.assert_allclose(blends[[0, 1, 3, 4], 0], [10, 10, 15, 20], atol=1e-4)
    assert 11 < blends[2, 0] < 14
    np.testing.assert_allclose(soft_nearest(points, candidates, values, 0.1, np.array([1, 0.01]))[1], 10, atol=1e-4)


def test_fingers_that_are_bent_backwards_in_the_scan_are_not_in_the_fit():
    body = bare_body(open_body(), hands_pose(-0.6, -0.6))

    fit = with_hands(body_fit(open_body(), body, body), body)

    left = np.degrees(fit.parameters.pose[22:34]).reshape(4, 3, 3)
    assert "left" in fit.hands
    assert left[:, 0, 2].max() < 32
    assert left[:, 1:, 2].max() < 16
    assert np.abs(left[:, 1:, 1]).max() < 12


@pytest.mark.parametrize(
    "spoil",
    [
        in_mittens,
        without_hands,
        lambda body: Mesh(sample_points(body, 5000, np.random.default_rng(0)).points, NO_FACES),
    ],
    ids=["mittens", "no hands", "sparse"],
)
def test_fingers_that_the_scan_does_not_show_stay_relaxed(spoil):
    body = bare_body(open_body(), hands_pose(0.15, 0.3))
    scan = spoil(body)

    fit = with_hands(body_fit(open_body(), body, scan), scan)

    assert fit.hands == ()
    np.testing.assert_allclose(fit.parameters.pose[22:], RELAXED, atol=1e-6)


def test_fingers_do_not_stick_out_of_a_fused_fist():
    body = bare_body(open_body(), hands_pose(0.9, 0.25))

    fit = body_fit(open_body(), body, in_mittens(body)).parameters

    np.testing.assert_allclose(fit.pose[22:37], hands_pose(0.9)[:15], atol=0.35)
    np.testing.assert_allclose(fit.pose[37:], RELAXED[15:], atol=1e-6)


def test_smpl_has_no_fingers_to_fit():
    model = second_body("smpl")
    body = bare_body(model, None)
    fit = body_fit(model, body, body)

    assert with_hands(fit, body) is fit
    assert not fit.parameters.pose[22:].any()


def test_fit_scan_fits_fingers_with_no_option():
    frames = [gesturing_person(seed, open_body()) for seed in range(3)]

    fits = [(fit_scan(frame.scan).parameters, frame.body.mesh) for frame in frames]

    ratios = [tip_error_m(open_body(), fit, true) / tip_error_m(open_body(), relaxed(fit), true) for fit, true in fits]
    assert np.median(ratios) < 0.5


def test_a_close_up_is_even_and_follows_the_scan():
    ball = trimesh.creation.icosphere(4, 0.1)
    vertices, faces, turn = np.array(ball.vertices), np.array(ball.faces), Rotation.random(rng=0)

    points = close_up(Mesh(vertices, faces), np.zeros(3), 0.2, 0.01)
    moved = close_up(Mesh(1000 * turn.apply(vertices) + 7e6, faces), np.full(3, 7e6), 200.0, 10.0)

    np.testing.assert_allclose(turn.apply(points), (moved - 7e6) / 1000, atol=1e-9)
    # On a sphere, equal slices have equal areas.
    np.testing.assert_allclose(np.histogram(points[:400, 2], 4, (-0.1, 0.1))[0], 100, atol=25)


def test_fingers_that_all_claim_one_rod_have_no_favourite_pose():
    bones = np.array([[0.03 * link, 0, 0, 0.03, 0, 0, 0.008] for link in range(3)], np.float32)
    capsules = np.tile(bones, (*_TRIED.shape[1::-1], 1, 1))
    rod, ones = np.linspace([0, 0.008, 0], [0.09, 0.008, 0], 100), np.ones(100)

    assert np.allclose(search_fingers(capsules, rod, ones, ones, ones), _TRIED.mean(axis=0), atol=1e-5)
