import numpy as np
import pytest

import etch_core
from etch_core.body.model import open_body
from etch_core.body.posing import pose_body
from etch_core.datasets.synthetic.people import dressed_person
from etch_core.errors import InputError
from etch_core.fitting.scan import network_for
from etch_core.mesh import lengths
from etch_core.scans.sampling import sample_points


@pytest.fixture(scope="module")
def frames():
    return [dressed_person(seed) for seed in range(100, 104)]


@pytest.fixture(scope="module")
def clouds(frames):
    rng = np.random.default_rng(0)
    return [
        sample_points(frame.scan, count, rng).points
        for frame, count in zip(frames, (5000, 2000, 9000, 5000), strict=True)
    ]


def test_each_cloud_gets_its_own_body_where_it_is(frames, clouds):
    shifts = np.array([[0, 0, 0], [5e5, 4e6, 10], [-3, 0, 1], [0, 0, 0]])

    fits = etch_core.fit_clouds([cloud + shift for cloud, shift in zip(clouds, shifts, strict=True)], device="cpu")

    for fit, frame, shift in zip(fits, frames, shifts, strict=True):
        found = pose_body(open_body(), fit.parameters).mesh.vertices - shift
        assert lengths(found - frame.body.mesh.vertices).mean() < 0.025
        assert fit.status == "ok"


def test_a_scans_markers_do_not_depend_on_its_batch_even_if_some_think_again(clouds):
    network, halves = network_for(None), [cloud[cloud[:, 0] > np.median(cloud[:, 0])] for cloud in clouds[:2]]
    batch = [clouds[0], halves[0], clouds[1], halves[1]]

    together, alone = network.predict_batch(batch), [network.predict(points) for points in batch]

    assert (
        alone[0].markers.overall_sigma_m
        < 0.009
        < min(alone[1].markers.overall_sigma_m, alone[3].markers.overall_sigma_m)
    )
    for one, other in zip(together, alone, strict=True):
        np.testing.assert_allclose(one.markers.positions, other.markers.positions, atol=1e-3)


def test_what_is_no_person_is_uncertain():
    [fit] = etch_core.fit_clouds([np.random.default_rng(0).uniform(-0.4, 0.4, (3000, 3))])

    assert fit.status == "uncertain"


def test_no_clouds_give_no_fits():
    assert etch_core.fit_clouds([]) == []


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [(lambda c: 1000 * c, "in metres"), (lambda c: c[:50], "only 50 points"), (lambda c: np.nan * c, "not finite")],
)
def test_a_bad_cloud_is_named(clouds, spoil, cause):
    with pytest.raises(InputError, match=f"cloud 1: .*{cause}"):
        etch_core.fit_clouds([clouds[0], spoil(clouds[1])])
