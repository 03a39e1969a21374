import io

import numpy as np
import pytest
import trimesh

from etch_core.mesh import Mesh
from etch_core.scans.reading import parse_scan
from etch_core.scans.writing import ply_bytes
from tests.etch_core.scans.scan_files import FACES, VERTICES


@pytest.mark.parametrize("faces", [FACES, FACES[:0]])
def test_survey_coordinates_come_back_exactly(faces):
    mesh = Mesh(VERTICES + 5_648_349.895035, faces)

    for loaded in (
        parse_scan(ply_bytes(mesh), "a.ply"),
        trimesh.load(io.BytesIO(ply_bytes(mesh)), "ply", process=False),
    ):
        np.testing.assert_array_equal(loaded.vertices, mesh.vertices)
        np.testing.assert_array_equal(getattr(loaded, "faces", FACES[:0]), faces)
