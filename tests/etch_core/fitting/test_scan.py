import re
from functools import cache
from unittest.mock import Mock

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from etch_core import fit_scan
from etch_core.body.model import BodyParameters, open_body
from etch_core.body.posing import pose_body
from etch_core.datasets.synthetic.people import dressed_person
from etch_core.errors import InputError
from etch_core.fitting import sighting
from etch_core.fitting.company import is_pair
from etch_core.fitting.markers import MarkerEstimates
from etch_core.fitting.scan import network_for
from etch_core.fitting.solver import fit_markers
from etch_core.fitting.trust import judge
from etch_core.mesh import Mesh, lengths
from etch_core.scans.clutter import sort_scan
from etch_core.scans.sampling import sample_points
from etch_core.scans.units import METRES_PER_UNIT

person = cache(dressed_person)


def cloud(seed, count=6000):
    return sample_points(person(seed).scan, count, np.random.default_rng(0)).points


def error_cm(fit, seed):
    return 100 * lengths(fit.mesh.vertices - person(seed).body.mesh.vertices).mean()


@pytest.mark.parametrize("units", METRES_PER_UNIT)
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("meshed", [True, False], ids=["mesh", "points"])
def test_a_rigid_move_or_a_unit_changes_no_vertex_by_3_mm(units, seed, meshed):
    scan = person(seed).scan if meshed else Mesh(cloud(seed), np.empty((0, 3), int))
    turn, metres = Rotation.random(rng=[seed, len(units), meshed]), METRES_PER_UNIT[units]
    shift = np.array([4.5e5, 5.4e6, -10]) if seed else np.zeros(3)

    here, there = fit_scan(scan), fit_scan(Mesh((turn.apply(scan.vertices) + shift) / metres, scan.faces))

    assert there.units == units
    assert f"Units: {units}." in there.message
    moved_m = lengths(there.mesh.vertices * metres - shift - turn.apply(here.mesh.vertices))
    assert moved_m.max() < 0.003
    assert moved_m.mean() < 0.0005


@pytest.mark.parametrize(("count", "bound_cm"), [(500, 3.0), (5000, 1.5), (300_000, 1.5)])
def test_few_or_many_points_give_the_body(count, bound_cm):
    assert np.median([error_cm(fit_scan(cloud(seed, count)), seed) for seed in range(5)]) < bound_cm


def test_missing_and_far_off_points_are_dropped():
    points = cloud(1)
    points[::50], points[1::200] = np.nan, [900, -40, 3]
    points = np.vstack([points, np.zeros((20_000, 3))])

    fit = fit_scan(points)

    assert fit.status == "ok"
    assert error_cm(fit, 1) < error_cm(fit_scan(cloud(1)), 1) + 0.4


@pytest.mark.parametrize(
    ("factor", "units"), [(0.01, "auto"), (0.5, "auto"), (7, "auto"), (1e6, "auto"), (1, "unknown")]
)
def test_a_scale_that_is_no_unit_is_estimated_and_said_to_be(factor, units):
    fit = fit_scan(factor * cloud(1), units=units)

    assert (fit.units, fit.status) == ("estimated", "ok")
    assert f"Units: estimated, {1 / fit.scale:.4g} m each" in fit.message
    assert 100 * lengths(fit.mesh.vertices / factor - person(1).body.mesh.vertices).mean() < 1.8
    assert np.allclose(fit.scale * pose_body(open_body(), fit.parameters).mesh.vertices, fit.mesh.vertices)


@pytest.mark.parametrize(("factor", "units"), [(1, "m"), (0.6, "estimated")])
def test_doubt_alone_starts_no_search_for_the_scale(factor, units, monkeypatch):
    body, _ = thighs_hidden()
    found, network = sort_scan(Mesh(factor * body.vertices, body.faces), 5000), network_for(None)
    searched = Mock(return_value=1 / factor)
    monkeypatch.setattr(sighting, "estimate_metres_per_unit", searched)
    monkeypatch.setattr(sighting, "MAX_EXPECTED_ERROR_CM", 0)

    assert sighting.sight_person(found, "auto", network, "scan").units == units
    assert searched.called == (units == "estimated")


def test_thick_clothes_do_not_make_a_large_body():
    pose = open_body().relaxed_pose()
    pose[[16, 17], 2] = -0.7, 0.7
    body = pose_body(open_body(), BodyParameters(np.zeros(1), pose, np.zeros(3))).mesh
    rest = open_body().template
    padding = 0.05 * (np.abs(rest[:, :1]) < 0.6) * (np.abs(rest[:, 1:2] + 0.37) < 0.65)
    cloth = body.vertices + padding * body.vertex_normals()

    fitted, covered = fit_scan(Mesh(cloth, body.faces)).mesh.vertices, padding[:, 0] > 0

    assert lengths(fitted - body.vertices)[covered].mean() < 0.8 * lengths(fitted - cloth)[covered].mean()


def test_the_field_is_in_the_scans_units_and_ends_on_the_body():
    fit = fit_scan(1000 * cloud(2))

    inner = fit.points + fit.field.tightness
    assert lengths(inner - fit.mesh.vertices[fit.field.nearest_vertex]).max() < 40
    assert lengths(fit.markers[:86] - fit.mesh.vertices[open_body().marker_vertices]).mean() < 15


def table():
    legs = [trimesh.creation.box(bounds=[[x, 0, z], [x + 0.07, 0.8, z + 0.07]]) for x in (0, 1.1) for z in (0, 0.5)]
    return trimesh.util.concatenate([*legs, trimesh.creation.box(bounds=[[0, 0.8, 0], [1.2, 0.85, 0.6]])])


NOT_ONE_PERSON = {
    "box": lambda: trimesh.creation.box([0.45, 1.7, 0.3]),
    "ball": lambda: trimesh.creation.icosphere(3, 0.45),
    "pillar": lambda: trimesh.creation.capsule(1.4, 0.17),
    "pole": lambda: trimesh.creation.cylinder(0.03, 1.8),
    "cone": lambda: trimesh.creation.cone(0.4, 1.7),
    "table": table,
    "noise": lambda: np.random.default_rng(0).normal(0, [0.15, 0.45, 0.1], (5000, 3)),
    "sheet": lambda: np.random.default_rng(0).random((5000, 3)) * [0.6, 1.7, 0],
    "line": lambda: np.linspace([0, 0, 0], [0, 1.7, 0], 5000),
    "legs alone": lambda: cloud(1)[cloud(1)[:, 1] < np.median(cloud(1)[:, 1]) - 0.1],
}


@pytest.mark.parametrize("name", NOT_ONE_PERSON)
def test_what_is_not_one_person_is_never_ok(name):
    try:
        status = fit_scan(NOT_ONE_PERSON[name]()).status
    except InputError:
        status = "failed"

    assert status != "ok"


@pytest.mark.parametrize("distance_m", [0.45, 0.6, 1.5, 6])
def test_two_people_are_named_as_the_cause(distance_m):
    first, second = (points - points.mean(axis=0) for points in (cloud(0), cloud(1, 5000)))

    fit = fit_scan(np.vstack([first, second + np.array([distance_m, 0, 0])]))

    assert fit.status == "uncertain"
    assert "two people" in fit.message


def test_all_of_a_large_thing_beside_the_body_is_handed_on_as_a_possible_person():
    body, _ = thighs_hidden()
    skin = sample_points(body, 3500, rng := np.random.default_rng(0)).points
    points = rng.permutation(np.vstack([skin, skin[:1500] + np.array([0, 0, 1])]))
    markers = MarkerEstimates.isotropic(body.vertices[open_body().marker_vertices], 0.005)

    verdict = judge(points, markers, fit_markers(open_body(), markers), open_body(), body, 1.0)

    assert len(verdict.off_body) == 1500


@pytest.mark.parametrize("lost_percent", [20, 50])
def test_part_of_one_person_is_not_two(lost_percent):
    points = cloud(1)

    assert "two people" not in fit_scan(points[points[:, 1] > np.percentile(points[:, 1], lost_percent)]).message


@pytest.mark.parametrize("seed", [4, 16, 18])
def test_one_person_whose_halves_look_like_two_bodies_is_not_two(seed):
    fit = fit_scan(0.6 * cloud(seed, 5000), units="m")

    assert fit.status == "uncertain"
    assert "two people" not in fit.message
    assert seed == 18 or not is_pair(cloud(seed, 5000), network_for(None))


def test_a_single_view_gives_finite_values_and_counts_the_markers_that_it_lacks():
    sample = sample_points(person(1).scan, 20_000, np.random.default_rng(0))
    upper = sample.points[:, 1] > np.percentile(sample.points[:, 1], 25)

    fit = fit_scan(sample.points[(sample.normals[:, 2] > 0) & upper])

    assert np.isfinite(fit.mesh.vertices).all()
    assert re.search(r"[1-9]\d* of the 86 markers are missing", fit.message)


def thighs_hidden(count=6000):
    pose = open_body().relaxed_pose()
    pose[[16, 17], 2], pose[4, 0] = (-0.5, 0.5), 0.5
    body = pose_body(open_body(), BodyParameters(np.zeros(1), pose, np.zeros(3))).mesh
    points = sample_points(body, count, np.random.default_rng(0)).points
    height = points[:, 1] - points[:, 1].min()
    return body, points[(height < 0.58) | (height > 0.88)]


def test_legs_that_nothing_joins_to_the_trunk_are_still_fitted():
    body, points = thighs_hidden()
    found = sort_scan(Mesh(points, np.empty((0, 3), int)), 5000)
    assert len(found.apart) > 800

    fit = fit_scan(points)

    assert lengths(fit.mesh.vertices - body.vertices).mean() < 0.025
    assert "left out" not in fit.message
    assert np.array_equal(found.around(fit.mesh.vertices).person, fit.points)


def test_joining_the_legs_gives_no_more_points_than_were_asked_for():
    body, points = thighs_hidden(60_000)
    found = sort_scan(Mesh(points, np.empty((0, 3), int)), 5000)
    assert len(found.person) + len(found.apart) > 5500

    joined = found.around(body.vertices)

    assert (len(joined.person), len(joined.apart)) == (5000, 0)
    assert joined.clutter_share < 0.02


def test_a_crate_beside_half_a_person_is_not_taken_for_the_rest():
    _, points = thighs_hidden()
    upper = points[points[:, 1] > points[:, 1].min() + 0.7]
    crate = trimesh.creation.box([0.3] * 3).sample(900, seed=0) + np.array([0, 0, 0.8])

    fit = fit_scan(np.vstack([upper, crate]))

    assert fit.points[:, 2].max() < 0.5


def test_a_trimesh_scene_is_a_scan():
    scan = person(1).scan

    assert error_cm(fit_scan(trimesh.Scene(trimesh.Trimesh(scan.vertices, scan.faces))), 1) < 2


@pytest.mark.parametrize(
    ("points", "options", "cause"),
    [
        (lambda: cloud(0)[:100], {}, "only 100 distinct points"),
        (lambda: np.ones((5000, 3)), {}, "only 1 distinct"),
        (lambda: [[1, 2, 3], [4, 5]], {}, "shape"),
        (lambda: cloud(0), {"units": "mm"}, "not the size of a person in mm"),
        (lambda: cloud(0), {"units": "feet"}, "not one of"),
        (lambda: cloud(0)[:, :2], {}, "shape"),
    ],
)
def test_unusable_points_are_refused_with_the_cause(points, options, cause):
    with pytest.raises(InputError, match=cause):
        fit_scan(points(), **options)
