import tracemalloc
from functools import cache

import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from etch_core.body.model import BodyParameters, open_body
from etch_core.body.posing import pose_body
from etch_core.datasets.synthetic.people import dressed_person
from etch_core.datasets.synthetic.visibility import join
from etch_core.mesh import Mesh
from etch_core.scans.clutter import sort_scan
from etch_core.scans.sampling import sample_points

NO_FACES = np.empty((0, 3), int)


@cache
def standing():
    """On y = 0."""
    pose = open_body().relaxed_pose()
    pose[[16, 17], 2] = -1.1, 1.1
    body = pose_body(open_body(), BodyParameters(np.zeros(1), pose, np.zeros(3))).mesh
    return Mesh(body.vertices - [0, body.vertices[:, 1].min(), 0], body.faces)


def mesh_of(thing):
    return Mesh(np.array(thing.vertices), np.array(thing.faces))


def box(low, high):
    return mesh_of(trimesh.creation.box(bounds=[low, high]))


def sheet(corner, first, second):
    return Mesh(np.array([0, 1, 0, 1])[:, None] * first + np.array([0, 0, 1, 1])[:, None] * second + corner,
                np.array([[0, 1, 2], [2, 1, 3]]))  # fmt: skip


def floor(side, height=0.0):
    return sheet([-side / 2, height, -side / 2], [side, 0, 0], [0, 0, side])


def turntable(x=0.0):
    return mesh_of(trimesh.creation.cylinder(0.45, segment=[[x, -0.12, 0], [x, 0, 0]]))


SURROUNDINGS = {
    "small floor": lambda: [floor(0.9)],
    "wide floor": lambda: [floor(6)],
    "turntable": lambda: [turntable()],
    "a foot on a turntable's rim": lambda: [turntable(0.36)],
    "turntable on a floor": lambda: [turntable(), floor(2.5, -0.12)],
    "floor and wall": lambda: [floor(2.4), sheet([-1.2, 0, -1.2], [2.4, 0, 0], [0, 2.2, 0])],
    "low crate apart": lambda: [box([0.8, 0, -0.3], [1.4, 0.2, 0.3])],
    "low slab apart": lambda: [sheet([0.7, 0.12, -0.4], [0.8, 0, 0], [0, 0, 0.8])],
    "crate apart": lambda: [box([0.9, 0, 0], [1.3, 0.4, 0.4])],
}


@pytest.mark.parametrize("name", SURROUNDINGS)
@pytest.mark.parametrize(("noise_m", "scale"), [(0, 1000), (0.003, 0.02)])
def test_the_person_is_found_whole_among_other_things(name, noise_m, scale):
    rng, turn = np.random.default_rng(0), Rotation.random(rng=1)
    scene = sample_points(join([standing(), *SURROUNDINGS[name]()]), 120_000, rng).points
    scene = np.vstack([scene + rng.normal(0, noise_m, scene.shape), rng.uniform([-1, 0, -1], [1, 2, 1], (500, 3))])

    found = sort_scan(Mesh(scale * turn.apply(scene), NO_FACES), 5000)

    person = turn.inv().apply(found.person) / scale
    assert len(person) > 4400
    assert np.mean(KDTree(standing().vertices).query(person)[0] > 0.05) < 0.01
    assert KDTree(person).query(standing().vertices)[0].max() < 0.07
    assert found.clutter_share > 0.2


@pytest.mark.parametrize("seed", range(8))
def test_a_person_alone_loses_nothing_whole_or_from_one_side(seed):
    sample = sample_points(dressed_person(seed).scan, 12_000, np.random.default_rng(0))

    for points in (sample.points, sample.points[sample.normals[:, 2] > 0], sample.points[:600]):
        assert sort_scan(Mesh(points, NO_FACES), 5000).clutter_share < 0.01


def test_ten_times_the_points_take_no_more_memory():
    def peak_bytes(count):
        cloud = Mesh(
            np.resize(sample_points(standing(), 50_000, np.random.default_rng(0)).points, (count, 3)), NO_FACES
        )
        tracemalloc.start()
        try:
            sort_scan(cloud, 5000)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    small = min(peak_bytes(300_000) for _ in range(2))  # The first call also loads the kernels.

    assert peak_bytes(3_000_000) < 1.2 * small


@pytest.mark.parametrize("side_x", [0.15, 0.2, 0.25])
def test_an_arm_is_not_cut_off_by_the_plane_of_a_crates_side(side_x):
    found = sort_scan(join([standing(), box([side_x - 0.45, 0, 0.5], [side_x, 0.45, 1.2])]), 5000)

    assert KDTree(found.person).query(standing().vertices)[0].max() < 0.07


def test_a_closed_hem_is_no_floor():
    skirt = trimesh.creation.revolve([[0, 0.15], [0.45, 0.15], [0.16, 1.0]]).apply_transform(
        trimesh.transformations.rotation_matrix(-np.pi / 2, [1, 0, 0])
    )

    assert sort_scan(join([standing(), mesh_of(skirt)]), 5000).person[:, 1].min() < 0.01


@pytest.mark.parametrize("distance_m", [1.5, 8])
def test_a_second_person_is_kept_apart(distance_m):
    other = Mesh(0.8 * standing().vertices + [distance_m, 0, 0], standing().faces)

    found = sort_scan(join([standing(), other, floor(4)]), 5000)

    assert found.person[:, 0].max() < 0.6
    assert len(found.apart) > 1000
    assert found.apart[:, 0].min() > 0.9
