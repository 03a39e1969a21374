from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from smplx.lbs import lbs

from etch_core.body.model import BodyParameters, open_body
from etch_core.body.posing import lbs_tensors, pose_body
from etch_core.datasets.synthetic.poses import random_pose
from etch_core.errors import InputError
from etch_core.fitting.dense import chamfer_refined
from etch_core.fitting.descent import FixedSteps, ranked
from etch_core.fitting.jacobian import marker_jacobian
from etch_core.fitting.lanes import lane_zeros
from etch_core.fitting.markers import MarkerEstimates
from etch_core.fitting.rig import landmark_rig, pose_rig
from etch_core.fitting.rotations import best_quaternion, quaternion_to_rotvec
from etch_core.fitting.solver import BODY, fit_batch, fit_in_two_stages, fit_markers
from etch_core.fitting.triples import matrix
from etch_core.mesh import lengths
from etch_core.scans.sampling import sample_points


def random_body(seed):
    rng, pose = np.random.default_rng(seed), open_body().relaxed_pose()
    pose[:22] = random_pose(rng)
    pose[0] = Rotation.random(rng=rng).as_rotvec()
    parameters = BodyParameters(rng.normal(size=10), pose, rng.normal(size=3))
    vertices = pose_body(open_body(), parameters).mesh.vertices
    return rng, parameters, vertices, vertices[open_body().marker_vertices]


def v2v_mm(markers, vertices, **options):
    fit = fit_markers(open_body(), markers, betas=10, **options)
    return 1000 * lengths(pose_body(open_body(), fit.parameters).mesh.vertices - vertices).mean()


@pytest.mark.parametrize("free", [BODY, tuple(range(52)), (0, 4, 17)], ids=["body", "fingers too", "three joints"])
def test_markers_and_jacobian_equal_autodiff_through_smplx(free):
    rng, parameters, _, _ = random_body(0)
    parameters.pose[3] = 0
    # Dense and large correctives, so that an error in their term cannot hide.
    model = replace(open_body(), posedirs=rng.normal(0, 0.01, (len(open_body().template), 3, 459)).astype(np.float32))
    template, shapedirs, posedirs, regressor, parents, weights = lbs_tensors(model, 10)
    arrays = (template.double(), shapedirs.double(), posedirs.double(), regressor.double(), parents, weights.double())

    def through_smplx(unknowns):
        pose = torch.tensor(parameters.pose).index_copy(0, torch.tensor(free), unknowns[3:-10].view(-1, 3))
        return (
            lbs(unknowns[None, -10:], pose.view(1, -1), *arrays)[0][0, model.landmarks.nearest_vertices()]
            + unknowns[:3]
        )

    unknowns = torch.tensor(np.concatenate([parameters.transl, parameters.pose[list(free)].ravel(), parameters.betas]))
    rig = landmark_rig(model, 128, 10, free)
    posed, jacobian = (
        pose_rig(rig, parameters.betas, parameters.pose, parameters.transl),
        np.empty((128, 3, len(unknowns))),
    )
    marker_jacobian(rig, posed, jacobian)

    markers = through_smplx(unknowns.requires_grad_())
    np.testing.assert_allclose(posed.markers, markers.detach(), atol=1e-6)
    for probe in rng.normal(size=(6, 128, 3)):
        (expected,) = torch.autograd.grad(markers, unknowns, torch.tensor(probe), retain_graph=True)
        np.testing.assert_allclose(np.einsum("mi,miu->u", probe, jacobian), expected, atol=2e-5)


@pytest.mark.parametrize("seed", range(10))
def test_exact_markers_give_the_body_and_its_betas(seed):
    _, parameters, vertices, markers = random_body(seed)
    exact = MarkerEstimates.isotropic(markers, 0.01)

    assert v2v_mm(exact, vertices) < 0.1
    np.testing.assert_allclose(fit_markers(open_body(), exact, betas=10).parameters.betas, parameters.betas, atol=0.02)


def test_the_start_alone_is_within_centimetres():
    bodies = [random_body(seed) for seed in range(20)]

    assert np.mean([v2v_mm(MarkerEstimates.isotropic(m, 0.01), v, max_steps=0) for _, _, v, m in bodies]) < 60


@pytest.mark.parametrize(("outliers", "missing", "bound_mm"), [(0, 0, 5.5), (4, 0, 6.0), (0, 25, 8.0)])
def test_noise_is_averaged_away_despite_outliers_and_gaps(outliers, missing, bound_mm):
    errors = []
    for rng, _, vertices, markers in map(random_body, range(20)):
        markers += rng.normal(0, 0.005, markers.shape)
        markers[rng.choice(86, outliers)] += rng.normal(0, 0.2, (outliers, 3))
        markers[rng.choice(86, missing, replace=False)] = np.nan
        errors.append(v2v_mm(MarkerEstimates.isotropic(markers, 0.005), vertices))

    assert np.mean(errors) < bound_mm


def test_a_marker_counts_only_along_the_axes_where_it_is_sure():
    rng, _, vertices, markers = random_body(3)
    axes = Rotation.random(86, rng=rng).as_matrix()
    markers += 0.02 * rng.normal(size=(86, 1)) * axes[:, 0]

    assert v2v_mm(MarkerEstimates(markers, axes / np.array([[0.02], [0.001], [0.001]])), vertices) < 2
    assert v2v_mm(MarkerEstimates.isotropic(markers, 0.01), vertices) > 4


def test_survey_coordinates_lose_nothing():
    _, _, vertices, markers = random_body(4)
    far = np.array([4.5e5, 5.4e6, 300])

    assert v2v_mm(MarkerEstimates.isotropic(markers + far, 0.01), vertices + far) < 0.1


def test_scrambled_markers_show_in_the_residuals():
    rng, _, _, markers = random_body(5)

    assert fit_markers(open_body(), MarkerEstimates.isotropic(rng.permutation(markers), 0.01)).residuals_m.mean() > 0.1


def test_a_batch_gives_each_body_the_fit_that_it_gets_alone():
    batch, starts = [], []
    for seed, (rng, parameters, _, markers) in enumerate(map(random_body, range(6))):
        markers += rng.normal(0, 0.3 if seed == 2 else 0.005, markers.shape)
        markers[rng.choice(86, 8 * seed)] = np.nan
        batch.append(MarkerEstimates.isotropic(markers, rng.uniform(0.003, 0.01, 86)))
        starts.append(parameters if seed % 2 else None)

    for together, markers, start in zip(fit_batch(open_body(), batch, starts=starts), batch, starts, strict=True):
        alone = fit_markers(open_body(), markers, start=start)
        np.testing.assert_equal(vars(together.parameters), vars(alone.parameters))
        np.testing.assert_equal(together.residuals_m, alone.residuals_m)
    assert fit_batch(open_body(), []) == []


@pytest.mark.parametrize(
    ("field", "value"), [("positions", np.nan), ("positions", np.inf), ("whitening", np.nan), ("whitening", 0.0)]
)
def test_a_marker_without_a_place_or_a_weight_is_missing(field, value):
    _, _, vertices, markers = random_body(7)
    estimates = MarkerEstimates.isotropic(markers, 0.01)
    getattr(estimates, field)[5] = value

    assert v2v_mm(estimates, vertices) < 0.1
    assert np.flatnonzero(np.isnan(fit_markers(open_body(), estimates).residuals_m)).tolist() == [5]


def test_ranking_agrees_with_sorting_also_among_ties():
    values = np.random.default_rng(0).integers(0, 9, 25).astype(float)

    assert [ranked(values, rank) for rank in range(25)] == sorted(values)


def test_a_whitening_of_another_length_is_refused():
    with pytest.raises(InputError, match="Each of the 86 markers"):
        fit_markers(open_body(), MarkerEstimates(random_body(6)[3], np.ones((85, 3, 3))))


def test_too_few_markers_are_refused():
    markers = random_body(6)[3]
    markers[5:] = np.nan

    with pytest.raises(InputError, match="Only 5 markers"):
        fit_markers(open_body(), MarkerEstimates.isotropic(markers, 0.01))
    with pytest.raises(InputError, match="Only 0 markers"):
        fit_markers(open_body(), MarkerEstimates.isotropic(markers[:0], 0.01))


@pytest.mark.parametrize("betas", [0, 1, 16, 17, 32])
@pytest.mark.parametrize("joints", [16, 22, 52])
def test_lanes_stay_within_their_arrays(monkeypatch, joints, betas):
    fences, model = [], replace(open_body())

    def fenced_zeros(*shape):
        zeros = lane_zeros(*shape)
        memory = np.pad(zeros.ravel(), 64, constant_values=np.nan)
        fences.extend([memory[:64], memory[-64:]])
        return memory[64:-64].reshape(zeros.shape)

    for module in ("lanes", "rig", "jacobian", "descent"):
        monkeypatch.setattr(f"etch_core.fitting.{module}.lane_zeros", fenced_zeros)
    pose = model.relaxed_pose()
    pose[:16] = np.random.default_rng(0).normal(0, 0.2, (16, 3))
    skin = pose_body(open_body(), BodyParameters(np.zeros(1), pose, np.ones(3))).mesh.vertices
    markers = MarkerEstimates.isotropic(model.landmarks.interpolate(skin), 0.01)

    fit = fit_markers(model, markers, betas=betas, free_joints=tuple(range(joints)))

    assert fit.residuals_m.max() < 1e-4
    assert np.isnan(np.concatenate(fences)).all()


@pytest.mark.parametrize("rotvec", [[0, 0, 0], [np.pi, 0, 0], [0, -2.2214, 2.2214], [0.3, -1, 2]])
def test_the_best_rotation_is_found_also_for_half_turns(rotvec):
    sources = np.random.default_rng(0).normal(size=(9, 3))

    found = quaternion_to_rotvec(*best_quaternion(matrix(Rotation.from_rotvec(rotvec).apply(sources).T @ sources)))

    assert (Rotation.from_rotvec(found) * Rotation.from_rotvec(rotvec).inv()).magnitude() < 1e-6


# The sizes end within a group of sixteen columns, at its last one, and just past it.
@pytest.mark.parametrize(("free", "betas"), [(BODY, 2), (BODY, 10), (BODY, 11), (tuple(range(52)), 32), ((0, 4), 0)])
def test_a_fixed_step_is_the_papers_damped_gauss_newton_step(free, betas):
    _, _, _, markers = random_body(1)
    start, size = BodyParameters(np.zeros(betas), open_body().relaxed_pose(), np.zeros(3)), 3 + 3 * len(free) + betas
    rig, jacobian = landmark_rig(open_body(), 86, betas, free), np.empty((86, 3, size))
    posed = pose_rig(rig, start.betas, start.pose, start.transl)
    marker_jacobian(rig, posed, jacobian)
    rows = jacobian.reshape(-1, size)
    step = 0.5 * np.linalg.solve(rows.T @ rows + 0.01 * np.eye(size), rows.T @ (markers - posed.markers).ravel())

    estimates = MarkerEstimates.isotropic(markers, 0.3)
    options = {"betas": betas, "start": start, "free_joints": free, "max_steps": 1, "fixed": FixedSteps(0.5, 0.01)}
    fit = fit_markers(open_body(), estimates, **options).parameters

    turns = (fit.pose - start.pose)[list(free[1:])].ravel()
    np.testing.assert_allclose(np.concatenate([fit.transl, turns, fit.betas]), np.delete(step, [3, 4, 5]), atol=2e-3)


@pytest.fixture
def upright():
    _, parameters, _, _ = random_body(2)
    parameters.pose[0] = [0, 0.5, 0]
    return parameters, pose_body(open_body(), parameters).mesh


def test_the_two_stages_find_a_body_and_follow_an_outlier(upright):
    vertices = upright[1].vertices
    markers = vertices[open_body().marker_vertices]

    def error_mm(markers):
        fit = fit_in_two_stages(open_body(), MarkerEstimates.isotropic(markers, 1.0)).parameters
        return 1000 * lengths(pose_body(open_body(), fit).mesh.vertices - vertices).mean()

    assert error_mm(markers) < 3
    markers[0] += 0.4
    assert error_mm(markers) > 10 > v2v_mm(MarkerEstimates.isotropic(markers, 1.0), vertices)


def test_chamfer_mends_a_fit_to_bare_skin_and_inflates_one_under_loose_clothes(upright):
    (true, mesh), rng = upright, np.random.default_rng(0)
    skin = sample_points(mesh, 3000, rng)

    def error_mm(fit):
        return 1000 * lengths(pose_body(open_body(), fit).mesh.vertices - mesh.vertices).mean()

    rough = replace(true, betas=0.7 * true.betas, transl=true.transl + 0.015)

    assert error_mm(chamfer_refined(open_body(), rough, skin.points)) < 0.5 * error_mm(rough)
    assert error_mm(chamfer_refined(open_body(), true, skin.points + 0.03 * skin.normals)) > 15


@pytest.mark.parametrize("units_a_metre", [100, 1000])
def test_markers_that_are_not_in_metres_are_refused_by_the_two_stages(upright, units_a_metre):
    markers = MarkerEstimates.isotropic(units_a_metre * upright[1].vertices[open_body().marker_vertices], 1.0)

    with pytest.raises(InputError, match="in metres"):
        fit_in_two_stages(open_body(), markers)
