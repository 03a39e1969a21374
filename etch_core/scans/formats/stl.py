"""STL, binary or ASCII. Each triangle keeps three vertices of its own."""

from typing import IO

import numpy as np

from etch_core.mesh import Mesh
from etch_core.scans.binary import bytes_left, read_exactly, record_blocks
from etch_core.scans.geometry import MeshBuilder, check_counts, cut_off
from etch_core.scans.text import keyword_code, parse_rows, text_blocks

_TRIANGLE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attributes", "<u2")])


def read(file: IO[bytes]) -> Mesh:
    builder = MeshBuilder()
    start = read_exactly(file, 84)
    # A binary header may start with "solid" too, but its count has a zero byte, or matches the size.
    count = int.from_bytes(start[80:], "little")
    if b"solid" in start[:20].lower() and b"\0" not in start and count * _TRIANGLE.itemsize != bytes_left(file):
        file.seek(0)
        _read_text(file, builder)
    else:
        check_counts(points=3 * count)
        for triangles in record_blocks(file, _TRIANGLE, count):
            builder.add_points(triangles["corners"].reshape(-1, 3))
    builder.add_triangles(np.arange(builder.point_count, dtype=np.int32).reshape(-1, 3))
    return builder.mesh()


def _read_text(file: IO[bytes], builder: MeshBuilder) -> None:
    ended = False
    for rows in parse_rows(text_blocks(file), keywords=("vertex",)):
        vertices = rows[rows.keywords == keyword_code("vertex")]
        builder.add_columns(vertices.column(axis) for axis in range(3))
        ended = rows.keywords[-1] == keyword_code("endsolid") if rows else ended
    if not ended:
        raise cut_off("it does not end with endsolid")
