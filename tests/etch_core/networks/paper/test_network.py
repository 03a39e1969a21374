import json
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from etch_core.body.model import open_body
from etch_core.body.posing import pose_body
from etch_core.errors import InputError
from etch_core.fitting.solver import fit_in_two_stages
from etch_core.mesh import SurfacePoints, lengths
from etch_core.networks.paper.confidence import ConfidenceHead
from etch_core.networks.paper.correspondence import fit_correspondences, inward_normals, rest_positions
from etch_core.networks.paper.design import SIZES, EncoderLayer, PaperDesign
from etch_core.networks.paper.direction import nearest_rotation
from etch_core.networks.paper.icosahedron import index_of, near_rotations, rotations
from etch_core.networks.paper.neighbourhoods import find_neighbourhoods
from etch_core.networks.paper.network import PaperNetwork, centred
from etch_core.networks.paper.transformer import Block
from etch_core.networks.paper.voting import Ballot
from etch_core.networks.weights import load_network, save_network
from tests.etch_core.networks.paper.frames import true_row
from tests.etch_core.networks.paper.plain import plain_forward, plain_rotation, plain_vote


@pytest.fixture
def layered(monkeypatch):
    """The small size with every kind of layer that the full one has."""
    encoder = (EncoderLayer(4, 2, 0.2, 12), EncoderLayer(4, 2, 0.25, 6), EncoderLayer(8, 4, 0.3, 8))
    monkeypatch.setitem(SIZES, "small", replace(SIZES["small"], encoder=encoder, heads=2, blocks=((1, 1),) * 4))
    return small()


def small(ablation=None):
    torch.manual_seed(0)
    return PaperNetwork(PaperDesign("small", ablation)).eval()


def cloud(count):
    return centred(true_row(0).points[:count])


def everything(network, clouds):
    outputs = network(clouds)
    directions = outputs.directions(torch.arange(len(outputs.magnitude)))
    return outputs.magnitude, outputs.correspondence, outputs.confidence, directions


def test_the_full_size_has_the_papers_parameters():
    with torch.device("meta"):
        network = PaperNetwork(PaperDesign())

    def millions(*parts):
        return round(sum(parameter.numel() for part in parts for parameter in part.parameters()) / 1e6, 2)

    assert millions(network) == 20.41
    assert (millions(network.encoder), millions(network.direction)) == (0.30, 0.07)
    assert millions(network.magnitude_trunk, network.magnitude) == 9.21


def test_the_group_convolution_reads_the_papers_twelve_rotations():
    steps = rotations()[near_rotations()[:, index_of(np.eye(3))]]

    assert sorted(np.degrees(Rotation.from_matrix(steps).magnitude()).round()) == [0, *[72] * 6, 120, 120, *[180] * 3]


def test_neighbourhoods_equal_those_found_by_brute_force():
    size, clouds = SIZES["full"], cloud(1200).reshape(2, 600, 3)
    near, points = find_neighbourhoods(clouds, size, torch.zeros(1).double()), clouds[1]

    def farthest(points, count):
        chosen, distances = [0], cdist(points, points)
        while len(chosen) < count:
            chosen.append(distances[chosen].min(axis=0).argmax())
        return points[chosen]

    half, quarter = farthest(points, 300), farthest(points, 150)
    in_ball = [np.resize(np.flatnonzero(row < 0.08), 64) for row in cdist(half, points)]
    np.testing.assert_array_equal(near.balls[0].index[300:] - 600, in_ball)
    nearest = cdist(farthest(quarter, 37), quarter).argsort()[:, :16]
    np.testing.assert_array_equal(near.down[1].index[37:] - 150, nearest)
    np.testing.assert_allclose(near.down[1].offsets[37:], quarter[nearest] - farthest(quarter, 37)[:, None])


@torch.no_grad()
def test_each_of_the_60_rotations_permutes_the_features_and_turns_the_directions(layered):
    def run(points):
        features = layered.encoder(layered.neighbourhoods(points[None]))
        return features, layered.direction(features)

    features, directions = run(cloud(200))
    for rotation in rotations():
        turned_features, turned_directions = run(cloud(200) @ rotation.T + [3, -1, 2])
        # Far under the 1e-4 that is promised, which a cloud this small would meet in single precision too.
        torch.testing.assert_close(turned_features[:, index_of(rotation @ rotations())], features, atol=2e-6, rtol=0)
        torch.testing.assert_close(turned_directions, directions @ features.new_tensor(rotation.T), atol=1e-5, rtol=0)
    assert features.std(dim=1).mean() > 0.1


def test_outputs_and_gradients_equal_the_plain_versions(layered):
    network, points = layered.double(), cloud(300)

    def with_gradients(outputs):
        torch.manual_seed(0)
        loss = sum((output * torch.randn_like(output.contiguous())).sum() for output in outputs)
        return outputs, torch.autograd.grad(loss, list(network.parameters()), materialize_grads=True)

    quick, plain = with_gradients(everything(network, points[None])), with_gradients(plain_forward(network, points))

    torch.testing.assert_close(quick[0], plain[0], atol=1e-4, rtol=0)
    for ours, theirs in zip(quick[1], plain[1], strict=True):
        assert (ours - theirs).norm() <= 1e-3 * theirs.norm() + 1e-4


@torch.no_grad()
def test_the_full_size_predicts_the_plain_versions_markers():
    torch.manual_seed(0)
    network, points = PaperNetwork(PaperDesign()).eval(), true_row(0).points[:256]
    # The trunks' last levels have too few points here to give statistics, so only the head gets the cloud's.
    features = []
    hook = network.label_trunk.register_forward_hook(lambda _, __, output: features.append(output))
    network(centred(points)[None])
    hook.remove()
    torch.optim.swa_utils.update_bn(features, network.label)

    markers = network.predict(points).markers

    magnitude, logits, confidence, direction = (output.numpy() for output in plain_forward(network, centred(points)))
    expected = plain_vote(points + direction * magnitude[:, None] / 10, logits.argmax(axis=1), confidence)
    assert np.isfinite(expected).all(axis=1).sum() > 20
    np.testing.assert_allclose(markers.positions, expected, atol=1e-4)


@torch.no_grad()
def test_the_clouds_of_a_batch_do_not_mix(layered):
    clouds = cloud(400).reshape(2, 200, 3)

    together, alone = everything(layered, clouds), everything(layered, clouds[1:])

    torch.testing.assert_close([output[200:] for output in together], list(alone), atol=1e-4, rtol=1e-4)


def test_confidence_skips_only_markers_that_do_not_count():
    torch.manual_seed(0)
    head, features, probabilities = ConfidenceHead(16, 8), torch.randn(300, 16), (8 * torch.randn(300, 86)).softmax(1)

    with torch.no_grad():
        sparse = head(features, probabilities)

    assert (probabilities < 1e-7).float().mean() > 0.5
    torch.testing.assert_close(sparse, head(features, probabilities), atol=2e-6, rtol=0)


@torch.no_grad()
def test_a_channel_attends_by_the_weight_of_its_remainder():
    torch.manual_seed(0)
    block, features = Block(16).eval(), torch.randn(100, 16)
    group = find_neighbourhoods(cloud(100)[None], SIZES["small"], features).within[0]

    inner, neighbours, position = block.enter(features), group.index[7], block.position(group.offsets[7])
    weights = block.logits(block.key(inner[neighbours]) - block.query(inner[7]) + position).softmax(dim=0)
    attended = ((block.value(inner[neighbours]) + position) * weights[:, torch.arange(16) % 2]).sum(dim=0)

    torch.testing.assert_close(block(features, group)[7], (features[7] + block.leave(attended[None])[0]).relu())


def test_the_projection_and_its_gradient_are_the_svds():
    torch.manual_seed(0)
    matrices = torch.randn(20, 3, 3, dtype=torch.float64, requires_grad=True)

    torch.testing.assert_close(nearest_rotation(matrices), plain_rotation(matrices))
    assert torch.autograd.gradcheck(nearest_rotation, matrices)


@pytest.mark.parametrize("diagonal", [(0, 0, 0), (1, 1, 1), (1, 1, -1), (1, 0, 0), (2, 1, -1), (1e-30,) * 3, (-1,) * 3])
def test_gradients_stay_finite_on_degenerate_matrices(diagonal):
    matrix = torch.diag(torch.tensor(diagonal, dtype=torch.float32)).requires_grad_()

    rotation = nearest_rotation(matrix)
    rotation.backward(torch.arange(9.0).view(3, 3))

    torch.testing.assert_close((rotation @ rotation.T, rotation.det()), (torch.eye(3), torch.tensor(1.0)))
    assert matrix.grad.isfinite().all()


def test_gradients_stay_finite_on_a_cloud_of_one_place():
    network = small().train()

    sum(output.sum() for output in everything(network, np.zeros((1, 300, 3)))).backward()

    assert all(parameter.grad.isfinite().all() for parameter in network.parameters() if parameter.grad is not None)


def test_perfect_targets_give_the_known_floor():
    for row in map(true_row, range(2)):
        truth, ballot = row.truth, Ballot.of(row.truth.label, row.truth.confidence)
        inner = row.points + truth.tightness

        markers = ballot.markers(inner[ballot.voters])

        np.testing.assert_allclose(markers.positions, plain_vote(inner, truth.label, truth.confidence), atol=1e-6)
        assert 0.005 < np.nanmean(lengths(markers.positions - truth.markers)) < 0.012
        body = pose_body(open_body(), fit_in_two_stages(open_body(), markers).parameters)
        assert lengths(body.joints[:22] - truth.joints).mean() < 0.02


def test_the_vote_survives_tiny_confidences_and_leaves_out_markers_without_points():
    label, confidence = np.array([3, 3, 3, 3, 85, 9]), np.float32([1e-3, 1e-3, 1e-5, 1e-6, 0, 1e-30])
    inner, ballot = np.arange(18.0).reshape(6, 3), Ballot.of(label, confidence)

    markers = ballot.markers(inner[ballot.voters])

    np.testing.assert_allclose(markers.positions[[3, 85, 9]], [inner[:2].mean(axis=0), inner[4], inner[5]])
    assert np.isnan(np.delete(markers.positions, [3, 85, 9], axis=0)).all()
    assert np.isfinite(markers.whitening).all()


def test_perfect_correspondences_give_the_body_with_vectors_and_nearly_with_scalars():
    points, truth = true_row(0).points, true_row(0).truth
    rest = rest_positions(open_body())[truth.nearest_vertex]

    def error_m(inner):
        body = pose_body(open_body(), fit_correspondences(rest, inner).parameters)
        return lengths(body.joints[:22] - truth.joints).mean()

    normals = inward_normals(rest, fit_correspondences(rest, points).parameters)

    assert error_m(points + truth.tightness) < 0.015
    assert np.median((normals * truth.tightness).sum(axis=1) / lengths(truth.tightness)) > 0.9


def test_another_body_model_is_warped_onto_the_open_body():
    body, order = open_body(), np.arange(len(open_body().template))[::-1]
    landmarks = SurfacePoints(order[body.landmarks.corners], body.landmarks.weights)
    other = replace(body, template=1.1 * body.template[order] + 0.3, landmarks=landmarks)

    np.testing.assert_allclose(rest_positions(other), body.template[order], atol=1e-4)


@pytest.mark.parametrize("ablation", [None, "A", "C", "D", "E"])
def test_a_saved_network_predicts_the_same_wherever_the_scan_is(ablation):
    network, points, shift = small(ablation), cloud(1301), np.array([5e5, -3.0, 4e6])
    # So that the shift is exact: a fit without priors to an untrained network's output magnifies any rounding.
    points = np.round(points * 2**20) / 2**20
    # Untrained, it would give all points one label. The statistics of a cloud spread them out.
    torch.optim.swa_utils.update_bn([points[:1300].reshape(2, 650, 3)], network)
    again = load_network(save_network(network))

    here, there = network.predict(points), again.predict(points + shift)

    assert again.design == network.design
    assert np.nanmedian(lengths(there.markers.positions - shift - here.markers.positions)) < 1e-3
    magnitudes = [lengths(prediction.tightness_field().tightness) for prediction in (here, there)]
    assert magnitudes[0].shape == (1301,)
    np.testing.assert_allclose(*magnitudes, atol=1e-4)


def test_a_size_that_does_not_exist_is_refused():
    description = {"format": 1, "recipe": "paper", "size": {"size": "huge"}}

    with pytest.raises(InputError, match="names no size"):
        load_network(safetensors.torch.save({}, {"etch": json.dumps(description)}))
