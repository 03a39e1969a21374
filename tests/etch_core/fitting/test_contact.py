from functools import cache

import numpy as np
import pytest
from scipy.spatial import KDTree

from etch_core.body.model import BodyParameters, open_body
from etch_core.body.posing import pose_body
from etch_core.datasets.synthetic.poses import random_pose
from etch_core.fitting.body_fit import fit_body
from etch_core.fitting.contact import _moves
from etch_core.fitting.markers import MarkerEstimates
from etch_core.fitting.nearest import nearest
from etch_core.fitting.rig import pose_rig, skin_rig
from etch_core.fitting.solver import fit_markers
from etch_core.mesh import Mesh, lengths
from etch_core.scans.sampling import sample_points

MODEL = open_body()
TRUNK = np.isin(MODEL.skinning_weights.argmax(axis=1), (0, 3, 6, 9))


@cache
def truth():
    rng, pose = np.random.default_rng(0), MODEL.relaxed_pose()
    pose[:22] = rng.normal(0, 0.1, (22, 3))
    parameters = BodyParameters(rng.normal(0, 0.7, 10), pose, np.array([3.0, -2, 1]))
    return parameters, pose_body(MODEL, parameters).mesh


def cloud(ease_m=0.0):
    body = truth()[1]
    cloth = Mesh(body.vertices + np.reshape(ease_m, (-1, 1)) * body.vertex_normals(), body.faces)
    return sample_points(cloth, 5000, np.random.default_rng(0))


def markers(swelling_m=0.0, slide=0.0):
    """Wrong as a network's are: all together."""
    parameters, body = truth()
    pose = parameters.pose + slide * np.random.default_rng(1).normal(size=parameters.pose.shape)
    vertices = pose_body(MODEL, BodyParameters(parameters.betas, pose, parameters.transl)).mesh.vertices
    positions = MODEL.landmarks.interpolate(vertices + swelling_m * body.vertex_normals())
    return MarkerEstimates.isotropic(positions + np.random.default_rng(2).normal(0, 0.003, positions.shape), 0.005)


def errors(fit):
    return pose_body(MODEL, fit.parameters).mesh.vertices - truth()[1].vertices


def outward_m(fit):
    return (errors(fit) * truth()[1].vertex_normals()).sum(axis=1)[TRUNK].mean()


@pytest.mark.parametrize(("spoiling", "share"), [("none", 0.6), ("noise", 0.8), ("one view", 0.8), ("no legs", 0.8)])
def test_bare_skin_corrects_the_markers(spoiling, share):
    sample, slid = cloud(), markers(slide=0.012)
    points = {
        "none": sample.points,
        "noise": sample.points + np.random.default_rng(3).normal(0, 0.003, sample.points.shape),
        "one view": sample.points[sample.normals[:, 2] > 0.2],
        "no legs": sample.points[sample.points[:, 1] > np.percentile(sample.points[:, 1], 35)],
    }[spoiling]

    before, after = fit_markers(MODEL, slid, shape_prior=10), fit_body(MODEL, slid, points)

    assert lengths(errors(after)).mean() < share * lengths(errors(before)).mean()


@pytest.mark.parametrize("ease_m", [0.015, 0.03, 0.06])
def test_loose_clothes_do_not_inflate_the_body(ease_m):
    assert abs(outward_m(fit_body(MODEL, markers(), cloud(ease_m * TRUNK).points))) < 0.002


def test_a_body_that_is_too_large_is_brought_inside_its_clothes():
    swollen = markers(swelling_m=0.012)

    assert outward_m(fit_markers(MODEL, swollen)) > 0.008
    assert outward_m(fit_body(MODEL, swollen, cloud(0.003 * TRUNK).points)) < 0.005


def test_the_targets_give_the_fit_again_and_missing_markers_do_no_harm():
    some = markers()
    some.positions[::3] = np.nan
    fit = fit_body(MODEL, some, cloud().points)

    again = fit_markers(fit.dense_model, fit.targets, shape_prior=10)

    assert lengths(errors(fit)).mean() < 0.003
    assert lengths(errors(again) - errors(fit)).mean() < 0.001


def test_a_sliver_of_a_point_on_loose_cloth_is_not_taken_for_bare_skin():
    terms = np.array([0, 0, 1, 1, 0.1])

    moves, whitening = _moves(0.01 * np.outer(terms, terms)[None], np.zeros(1), np.full(1, 0.01))

    assert np.abs(moves).max() < 0.001
    assert np.abs(whitening).max() < 5


def test_the_whole_skin_is_posed_as_smplx_poses_it():
    pose = MODEL.relaxed_pose()
    pose[:22] = random_pose(np.random.default_rng(0))
    body = BodyParameters(np.linspace(-2, 2, 12), pose, np.ones(3))

    skin = pose_rig(skin_rig(MODEL, body), np.zeros(0), body.pose, body.transl).markers

    assert lengths(skin - pose_body(MODEL, body).mesh.vertices).max() < 1e-5


def test_nearest_agrees_with_a_tree_far_from_the_origin():
    points, candidates = np.split(np.random.default_rng(0).random((1500, 3)) + 5e6, [500])

    distances = lengths(points - candidates[nearest(points, candidates)])

    np.testing.assert_allclose(distances, KDTree(candidates).query(points)[0], rtol=3e-4)
