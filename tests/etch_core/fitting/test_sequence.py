import weakref
from functools import cache

import numpy as np
import pytest

import etch_core
from etch_core.body.model import open_body
from etch_core.body.posing import pose_body
from etch_core.errors import InputError
from etch_core.fitting import sequence
from etch_core.fitting.markers import MarkerEstimates
from etch_core.fitting.recovery import recover
from etch_core.fitting.scan import as_mesh, network_for
from etch_core.fitting.steps import Fitter, attempt
from etch_core.fitting.takes import group_takes
from etch_core.mesh import Mesh, lengths
from etch_core.scans.sampling import sample_points
from tests.etch_core.datasets.toy_source import padded_person


def person(frame):
    return padded_person(arms_down=0.4 + 0.1 * frame)


@cache
def cloud(frame):
    return sample_points(person(frame).scan, 5000, np.random.default_rng(frame)).points


def test_a_take_of_unknown_scale_has_one_scale_and_shape_and_goes_on_after_a_bad_frame():
    scans = [7.3 * cloud(frame) for frame in range(4)]
    scans[1] = np.zeros((5, 3))

    first, bad, *others = etch_core.fit_sequence(scans, units="unknown")

    assert bad.status == "failed"
    assert "frame 1" in bad.message
    for frame, fit in zip((0, 2, 3), (first, *others), strict=True):
        assert (fit.status, fit.units, fit.scale) == ("ok", "estimated", first.scale)
        np.testing.assert_array_equal(fit.parameters.betas, first.parameters.betas)
        assert lengths(fit.mesh.vertices / 7.3 - person(frame).body.mesh.vertices).mean() < 0.025
    inner = first.points + first.field.tightness
    assert np.median(lengths(inner - first.mesh.vertices[first.field.nearest_vertex])) / 7.3 < 0.012


def test_a_frame_of_somebody_else_is_doubted():
    fits = etch_core.fit_sequence([cloud(0), cloud(1), 0.8 * cloud(2), cloud(3)], units="m")

    assert ["another person" in fit.message and fit.status == "uncertain" for fit in fits] == [
        False,
        False,
        True,
        False,
    ]


@pytest.mark.parametrize("lost", [0, 1])
def test_a_frame_that_was_found_back_to_front_is_recovered_from_its_neighbours(lost):
    network, clouds = network_for(None), [cloud(frame) for frame in range(3)]
    markers = [network.predict(points).markers for points in clouds]
    markers[lost] = MarkerEstimates(markers[lost].positions * [-1, 1, -1], markers[lost].whitening / 2)

    recovered = recover(clouds, markers, network)

    truth = open_body().landmarks.interpolate(person(lost).body.mesh.vertices)
    assert lengths(recovered[lost].positions - truth).mean() < 0.025
    assert recovered[2] is markers[2]


def test_an_unsure_frame_is_no_start_for_its_neighbour():
    network, clouds = network_for(None), [cloud(0), cloud(1)]
    markers = [MarkerEstimates.isotropic(network.predict(clouds[0]).markers.positions, sigma) for sigma in (0.03, 0.06)]

    assert recover(clouds, markers, network) == markers


def test_one_scan_is_held_at_a_time_and_takes_are_handed_over_as_they_are_solved(monkeypatch):
    monkeypatch.setattr(sequence, "_FRAMES_AT_ONCE", 2)
    read = {}

    def read_scan(name):
        assert not any(earlier() is not None for earlier in read.values())
        mesh = Mesh(cloud(int(name[2])).copy(), np.zeros((0, 3), int))
        read[name] = weakref.ref(mesh.vertices)
        return mesh

    def spread(title, unit, steps):
        return [attempt(lambda step=step: step(Fitter(read_scan, open_body, None, "m"))) for step in steps]

    waves = sequence.solve_takes(group_takes(["a/1.ply", "a/2.ply", "b/1.ply"]), "m", spread)

    assert list(next(waves)) == list(read) == ["a/1.ply", "a/2.ply"]
    assert [list(wave) for wave in waves] == [["b/1.ply"]]


def test_frames_that_found_the_unit_are_not_fitted_again():
    fitter, counts = Fitter(lambda name: as_mesh(1000 * cloud(int(name[0])), name)[0], open_body, None, "auto"), {}

    def spread(title, unit, steps):
        counts[title] = counts.get(title, 0) + len(steps)
        return map(fitter.take, steps)

    (solved,) = sequence.solve_takes(group_takes([f"{frame}.ply" for frame in range(6)]), "auto", spread)

    assert counts == {"Finding units": 3, "Fitting": 3, "Smoothing": 1}
    for frame, own in enumerate(solved.values()):
        fitted = pose_body(open_body(), own.fit.parameters).mesh.vertices
        assert lengths(fitted - person(frame).body.mesh.vertices).mean() < 0.025


def test_a_folder_must_hold_one_take(tmp_path):
    for name in ("walk10", "walk9"):
        (tmp_path / f"{name}.ply").touch()
    assert ["walk9" in fit.message for fit in etch_core.fit_sequence(tmp_path)] == [True, False]

    (tmp_path / "run1.ply").touch()
    with pytest.raises(InputError, match="2 takes"):
        etch_core.fit_sequence(tmp_path)
