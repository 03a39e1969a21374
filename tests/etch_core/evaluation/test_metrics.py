from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

from etch_core.body.model import open_body
from etch_core.datasets.preparing import prepare_row
from etch_core.evaluation.metrics import (
    PART_TITLES,
    FittedBody,
    body_errors,
    direction_error_deg,
    field_errors,
    vertex_errors_cm,
)
from etch_core.mesh import Mesh, faces_hash, unit
from tests.etch_core.datasets.toy_source import padded_person, ref


@cache
def truth():
    return prepare_row(ref(), padded_person(girth=2.0), 300).truth


def errors(fitted_changes=None, true_faces=None, **truth_changes):
    fitted = replace(padded_person(girth=2.0).body.parameters, **fitted_changes or {})
    faces = open_body().faces if true_faces is None else true_faces
    return SimpleNamespace(
        **body_errors(FittedBody.posed(open_body(), fitted), replace(truth(), **truth_changes), faces)
    )


def test_truth_against_itself_scores_zero():
    same = errors()

    assert (same.v2v_cm, same.mpjpe_cm, same.beta_error) == pytest.approx((0, 0, 0), abs=1e-4)
    assert same.surface_distance_cm is None


def test_a_shift_of_one_centimetre_scores_one_centimetre():
    moved = errors({"transl": np.array([0.006, 0, 0.008])})

    assert [getattr(moved, name) for name in ("v2v_cm", "mpjpe_cm", *PART_TITLES)] == pytest.approx([1] * 10, abs=1e-4)


def test_a_bent_knee_shows_in_the_parts_below_it():
    pose = truth().pose.copy()
    pose[4, 0] = 1

    bent = errors({"pose": pose})

    assert [name for name in PART_TITLES if getattr(bent, name) > 1] == ["lower_legs_cm", "feet_cm"]


def test_magnitude_error_and_label_accuracy():
    longer = truth().tightness + 0.01 * unit(truth().tightness)
    field = replace(truth(), tightness=longer[:200], label=truth().label[:200] + (np.arange(200) < 50))

    assert list(field_errors(field, truth()).values()) == pytest.approx([0, 1, 75], abs=0.01)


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

    wider = Mesh(3 * sheet.vertices + np.array([0, 0, 0.02]), sheet.faces[:, ::-1])

    assert vertex_errors_cm(sheet, wider) == pytest.approx([2, 2, 2])


def test_direction_error_ignores_length_and_bare_skin():
    true = np.array([[0.02, 0, 0], [0, 0.02, 0], [0, 0, 1e-5]])

    assert direction_error_deg(np.array([[5.0, 0, 0], [1, 0, 0], [0, 0, -1]]), true) == pytest.approx(45)
    assert direction_error_deg(true[2:], true[2:]) is None
