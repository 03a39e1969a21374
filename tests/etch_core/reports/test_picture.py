import io

import numpy as np
from PIL import Image

from etch_core.body.model import open_body
from etch_core.mesh import Mesh
from etch_core.reports.picture import picture_png

BODY = Mesh(open_body().template, open_body().faces)


def pixels(scan):
    picture = picture_png(scan, BODY, open_body().joint_regressor @ BODY.vertices)
    return np.array(Image.open(io.BytesIO(picture)), int).reshape(-1, 3)


def shares(scan):
    """Of the pixels that are drawn on: the blue, the red and the dark ones."""
    red, _, blue = (drawn := (every := pixels(scan))[every.min(axis=1) < 255]).T
    return np.mean(blue > red + 20), np.mean(red > blue + 20), np.mean((drawn == 50).all(axis=1))


def padded(metres):
    return Mesh(BODY.vertices + metres * BODY.vertex_normals(), BODY.faces)


def test_the_body_is_blue_under_its_clothes_and_red_where_it_comes_out():
    blue, red, _ = shares(padded(0.003))
    assert (blue > 0.9, red < 0.001) == (True, True)

    assert shares(padded(-0.015))[1] > 0.6


def test_bare_points_are_dots_unless_the_body_hides_them():
    outside, inside = (Mesh(points, BODY.faces[:0]) for points in (padded(0.01).vertices, np.array([[0.0, 0.1, 0]])))

    assert shares(outside)[2] > 0.05
    assert shares(inside) == (1, 0, 0)


def test_faces_without_an_area_or_far_away_draw_nothing():
    scan, count = padded(0.003), len(BODY.vertices)
    far = 1e12 * np.array([[1.0, 1, 1], [2, 1, 1], [1, 2, 3]])
    odd = Mesh(np.vstack([scan.vertices, far]), np.vstack([scan.faces, [[0, 0, 900], [count, count + 1, count + 2]]]))

    np.testing.assert_array_equal(pixels(odd), pixels(scan))


def test_scrambled_faces_are_drawn_only_up_to_a_limit_and_sound_ones_still_after_it():
    scan = padded(0.003)
    scrambled = np.random.default_rng(0).integers(len(scan.vertices), size=(10_000, 3))

    def drawn(*faces):
        return pixels(Mesh(scan.vertices, np.vstack(faces)))

    fewer = drawn(scrambled[:5000])
    assert np.mean(drawn(scrambled) != fewer) < 0.003
    assert np.mean(drawn(scrambled[:5000], scan.faces) != fewer) > 0.003
