from dataclasses import replace

import numpy as np
import pytest

from etch_core.datasets.preparing import prepare_row
from etch_core.datasets.rows import to_rows, to_table
from etch_core.datasets.source import Frame
from etch_core.datasets.traits import frame_traits
from etch_core.errors import InputError
from etch_core.mesh import Mesh
from tests.etch_core.datasets.toy_source import padded_person, ref, shifted

NO_FACES = np.empty((0, 3), int)


def stored_row(frame, frame_ref=None):
    return next(to_rows(to_table([prepare_row(frame_ref or ref(), frame, 1000)])))


def traits(frame):
    return frame_traits(stored_row(frame).truth, frame.body.mesh.faces)


def test_a_frame_at_survey_coordinates_keeps_its_precision():
    shift = np.array([4_500_000.25, 5_400_000.5, 310.0])
    near, far = stored_row(padded_person()), stored_row(shifted(padded_person(), shift))

    assert not near.origin.any()
    np.testing.assert_allclose(far.points + far.origin - shift, near.points, atol=1e-6)
    for name in ("body_vertices", "joints", "markers", "transl"):
        np.testing.assert_allclose(getattr(far.truth, name) + far.origin - shift, getattr(near.truth, name), atol=1e-6)
    assert np.median(np.abs(far.truth.tightness - near.truth.tightness)) < 1e-6


def test_sampling_is_seeded_by_the_frame_id():
    frame = Frame(padded_person().scan, None)

    np.testing.assert_array_equal(stored_row(frame).points, stored_row(frame, ref(split="dev")).points)
    assert not np.array_equal(stored_row(frame).points, stored_row(frame, ref(index=1)).points)


def test_bare_points_have_no_normals_and_may_be_fewer():
    row = stored_row(replace(padded_person(), scan=Mesh(padded_person().scan.vertices[::10], NO_FACES)))

    assert row.normal is None
    assert len(row.truth.tightness) == len(row.points) < 1000


@pytest.mark.parametrize("shift", [(0.05, 0, 0), (0, 0, 0.06), (0, 0, 0.3), (3, 0, 0)])
def test_a_body_beside_its_scan_is_refused(shift):
    with pytest.raises(InputError, match="misaligned"):
        stored_row(replace(padded_person(), body=shifted(padded_person(), np.array(shift)).body))


def test_a_body_in_millimetres_is_refused():
    body = padded_person().body

    with pytest.raises(InputError, match="check the units"):
        stored_row(replace(padded_person(), body=replace(body, joints=1000 * body.joints)))


def test_each_trait_measures_its_own_difficulty():
    plain = traits(padded_person())

    assert traits(padded_person(padding_m=0.005)).looseness_cm == pytest.approx(0.5, abs=0.05)
    assert traits(padded_person(girth=3.0)).shape_distance > plain.shape_distance + 1
    # Four bones of eight are level in a T-pose, and they swing down by one radian.
    assert plain.pose_angle_deg == pytest.approx(45, abs=8)
    assert plain.pose_angle_deg - traits(padded_person(arms_down=1.0)).pose_angle_deg == pytest.approx(28.6, abs=3)
