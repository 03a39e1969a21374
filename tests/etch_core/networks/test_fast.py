import json

import numpy as np
import pytest
import safetensors.torch
import torch
from scipy.spatial.transform import Rotation

from etch_core.datasets.synthetic.people import dressed_person
from etch_core.errors import InputError
from etch_core.mesh import lengths, unit
from etch_core.networks.fast.coarse import coarse_views, with_every_sign
from etch_core.networks.fast.patches import PATCH_FEATURES, coordinate_rows, describe_patches, farthest_points
from etch_core.networks.weights import load_network, save_network, shipped_weights
from etch_core.scans.sampling import sample_points
from etch_core.targets.ground_truth import ground_truth


def test_patches_equal_the_plain_formula():
    rng, cell_m = np.random.default_rng(0), 0.07
    points, centres = rng.normal(0, 0.15, (1003, 3)), rng.normal(0, 0.1, (5, 3))
    axes, found = Rotation.random(5, rng=rng).as_matrix(), np.empty((5, PATCH_FEATURES), np.float32)

    describe_patches(coordinate_rows(points), 5000, centres, axes, cell_m, found)

    cells = np.indices((4, 4, 4)).reshape(3, -1).T - 1.5
    offsets = np.einsum("cij,cpj->cpi", axes, points - centres[:, None])[:, None] / cell_m - cells[:, None]
    weights = (1 - np.abs(offsets)).clip(0).prod(axis=-1, keepdims=True)
    sums = np.concatenate([weights, 3 * weights * offsets], axis=-1).sum(axis=2)
    np.testing.assert_allclose(found, (sums / (sums[..., :1] + 1003 * cell_m**2 / 8)).reshape(5, -1), atol=1e-4)


def test_views_with_reversed_axes_equal_a_second_look():
    rng = np.random.default_rng(0)
    scans = [coordinate_rows(rng.normal(0, 0.2, (count, 3))) for count in (700, 3000)]
    axes = Rotation.random(2, rng=rng).as_matrix()

    views = with_every_sign(coarse_views(scans, axes))

    again = coarse_views([rows for rows in scans for _ in range(4)], views.axes)
    assert len(np.unique(views.axes, axis=0)) == 8
    np.testing.assert_allclose(views.centres, again.centres, atol=1e-6)
    np.testing.assert_allclose(views.features, again.features, atol=1e-4)


def test_farthest_points_on_a_line():
    line = coordinate_rows(np.array([[x, 0, 0] for x in (0, 1, 2, 6, 10, 99)], float))

    assert farthest_points(line, 5, 4).tolist() == [0, 4, 3, 2]


def test_the_shipped_network_finds_markers_and_the_tightness_field():
    network, rng = load_network(shipped_weights()), np.random.default_rng(0)
    marker_errors, vector_errors, cosines, labels = [], [], [], []
    for frame in map(dressed_person, range(100, 108)):
        points = sample_points(frame.scan, 5000, rng).points
        truth = ground_truth(frame.scan, frame.body.mesh, frame.body.marker_vertices, points, rng)
        prediction = network.predict(points)
        field, loose = prediction.tightness_field(), lengths(truth.tightness) > 0.02
        true_markers = frame.body.mesh.vertices[frame.body.marker_vertices]
        marker_errors.append(lengths(prediction.markers.positions[:86] - true_markers).mean())
        vector_errors.append(lengths(field.tightness - truth.tightness).mean())
        cosines += list((unit(field.tightness) * unit(truth.tightness)).sum(axis=1)[loose])
        labels.append(np.mean(field.label == truth.label))

    assert np.median(marker_errors) < 0.015
    assert np.median(vector_errors) < 0.008
    assert np.median(cosines) > 0.95
    assert np.median(labels) > 0.85


def test_weights_are_small_and_survive_saving():
    weights = shipped_weights()
    again = load_network(save_network(load_network(weights)))

    assert len(weights) < 16e6
    torch.testing.assert_close(again.state_dict(), safetensors.torch.load(weights), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        (b"", "damaged"),
        (safetensors.torch.save({"x": torch.ones(1)}), "not made by"),
        (safetensors.torch.save({}, {"etch": json.dumps({"format": 1, "recipe": "fast", "size": {}})}), "damaged"),
        (safetensors.torch.save({}, {"etch": json.dumps({"format": 99, "recipe": "fast"})}), "newer release"),
    ],
    ids=["empty", "foreign", "no tensors", "newer"],
)
def test_other_files_are_refused(weights, cause):
    with pytest.raises(InputError, match=cause):
        load_network(weights)
