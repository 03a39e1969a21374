from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from etch_core.body.model import open_body
from etch_core.datasets.preparing import prepare_row
from etch_core.evaluation.metrics import body_errors, direction_error_deg, surface_distance_cm
from etch_core.mesh import Mesh, faces_hash
from tests.etch_core.datasets.toy_source import padded_person, ref


@cache
def truth():
    return prepare_row(ref(), padded_person(girth=2.0), 300).truth


def errors(fitted_changes=None, true_faces=None, **truth_changes):
    fitted = replace(padded_person(girth=2.0).body.parameters, **fitted_changes or {})
    faces = open_body().faces if true_faces is None else true_faces
    return body_errors(open_body(), fitted, replace(truth(), **truth_changes), faces)


def test_truth_against_itself_scores_zero():
    same = errors()

    assert (same.v2v_cm, same.mpjpe_cm, same.beta_error) == pytest.approx((0, 0, 0), abs=1e-4)
    assert same.surface_distance_cm is None


def test_a_shift_of_one_centimetre_scores_one_centimetre():
    moved = errors({"transl": np.array([0.006, 0, 0.008])})

    assert (moved.v2v_cm, moved.mpjpe_cm) == pytest.approx((1, 1), abs=1e-4)


def test_beta_error_is_the_mean_over_the_fitted_betas():
    assert errors({"betas": np.zeros(4)}).beta_error == pytest.approx(0.5)


def test_betas_of_another_shape_space_are_not_compared():
    assert errors(betas=-truth().betas).beta_error is None
    assert errors(betas=None).beta_error is None


def test_the_same_surface_with_other_vertex_numbers_gets_no_v2v():
    count = len(open_body().template)
    faces = count - 1 - open_body().faces

    other = errors(true_faces=faces, body_vertices=truth().body_vertices[::-1], faces_hash=faces_hash(faces))

    assert (other.v2v_cm, other.beta_error) == (None, None)
    assert (other.surface_distance_cm, other.mpjpe_cm) == pytest.approx((0, 0), abs=1e-4)


def test_surface_distance_between_parallel_sheets():
    sheet = Mesh(np.array([[0.0, 0, 0], [1, 0, 0], [0, 1, 0]]), np.array([[0, 1, 2]]))

    assert surface_distance_cm(sheet, Mesh(sheet.vertices + np.array([0, 0, 0.02]), sheet.faces)) == pytest.approx(2)


def test_direction_error_ignores_length_and_bare_skin():
    true = np.array([[0.02, 0, 0], [0, 0.02, 0], [0, 0, 1e-5]])

    assert direction_error_deg(np.array([[5.0, 0, 0], [1, 0, 0], [0, 0, -1]]), true) == pytest.approx(45)
    assert direction_error_deg(true[2:], true[2:]) is None
