import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from etch_core.mesh import Mesh, lengths
from etch_core.scans.sampling import sample_points

NO_FACES = np.empty((0, 3), np.int64)


def sample(vertices, faces=NO_FACES, count=5000):
    return sample_points(Mesh(vertices, faces), count, np.random.default_rng(0))


def test_any_prefix_is_uniform_by_area_and_normals_are_the_faces():
    # Triangle z lies in the plane at that height. Two have no area.
    areas = np.array([0, 1, 3, 0, 6])
    vertices = np.array([[[0, 0, z], [2 * area, 0, z], [0, 1, z]] for z, area in enumerate(areas)], float)

    samples = sample(vertices.reshape(-1, 3), np.arange(15).reshape(5, 3), 20_000)

    x, y, z = samples.points[:10_000].T
    face = z.round().astype(int)
    np.testing.assert_allclose(np.bincount(face) / len(face), areas / areas.sum(), atol=0.015)
    assert np.mean(x / (2 * areas[face]) + y < 0.5) == pytest.approx(0.25, abs=0.015)
    np.testing.assert_array_equal(samples.normals, np.tile([0, 0, 1], (20_000, 1)))


@pytest.mark.parametrize("units_per_metre", [1, 1000, 1 / 0.0254])
def test_samples_follow_a_mesh_that_was_moved_rescaled_and_rounded(units_per_metre):
    sphere, turn = trimesh.creation.icosphere(6, radius=0.4), Rotation.from_rotvec([1.0, -2.0, 0.5])
    moved = ((turn.apply(sphere.vertices) + 10) * units_per_metre).astype(np.float32).astype(np.float64)

    before, after = sample(sphere.vertices, sphere.faces).points, sample(moved, sphere.faces).points

    assert np.mean(lengths(turn.apply(before) + 10 - after / units_per_metre) > 1e-5) < 0.001


@pytest.mark.parametrize(("total", "expected"), [(500, 500), (50_000, 5000)])
def test_a_cloud_gives_distinct_points_by_index_in_random_order(total, expected):
    line = np.arange(total)[:, None] * np.ones(3)

    samples = sample(line)

    assert len(np.unique(samples.points[:, 0])) == len(samples.points) == expected
    assert samples.points[:200].mean() == pytest.approx(total / 2, rel=0.15)
    assert not samples.normals.any()
    np.testing.assert_array_equal(sample(-3 * line).points, -3 * samples.points)


def test_faces_without_area_leave_bare_points():
    assert sorted(sample(np.eye(3), np.zeros((2, 3), np.int64)).points.argmax(axis=1)) == [0, 1, 2]
