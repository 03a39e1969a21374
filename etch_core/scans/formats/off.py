"""OFF, with or without colours and normals, as text."""

import re
from typing import IO

from etch_core.mesh import Mesh
from etch_core.scans.binary import header_lines
from etch_core.scans.geometry import MeshBuilder, check_counts
from etch_core.scans.text import CountedRows


def read(file: IO[bytes]) -> Mesh:
    lines = header_lines(file)
    # The counts may share the first line, even with no blank before them.
    counts = re.sub(r"^(st)?c?n?off", "", " ".join(next(lines))).split() or next(lines)
    if len(counts) < 2 or not all(count.isdigit() for count in counts):
        raise ValueError("it does not start with OFF and its counts, as text")
    vertex_count, face_count = int(counts[0]), int(counts[1])
    check_counts(vertex_count, face_count)
    builder, body = MeshBuilder(), CountedRows(file)
    for rows in body.take(vertex_count, "vertices"):
        builder.add_columns(rows.column(axis) for axis in range(3))
    for rows in body.take(face_count, "faces"):
        sizes = rows.list_sizes(0)
        builder.add_polygons(rows.runs(1, sizes), sizes)
    return builder.mesh()
