"""Wavefront OBJ: `v` and `f` lines. Everything else, materials included, is passed over."""

from dataclasses import replace
from typing import IO

import numpy as np

from etch_core.mesh import Mesh
from etch_core.scans.geometry import MeshBuilder, cut_off
from etch_core.scans.text import Block, keyword_code, parse_rows, text_blocks


def read(file: IO[bytes]) -> Mesh:
    builder = MeshBuilder()
    textured = cut_short = False
    for rows in parse_rows(map(_join_continued_lines, text_blocks(file)), keywords=("v", "f")):
        vertices, faces = rows[rows.keywords == keyword_code("v")], rows[rows.keywords == keyword_code("f")]
        faces.require(faces.sizes >= 3, "has a face with fewer than three corners")
        corners = faces.runs(0, faces.sizes)
        if (relative := corners < 0).any():
            vertices_so_far = builder.point_count + np.searchsorted(vertices.lines, faces.lines)
            corners += relative * np.repeat(vertices_so_far + 1, faces.sizes)
        builder.add_columns(vertices.column(axis) for axis in range(3))
        builder.add_polygons(corners - 1, faces.sizes)
        textured |= keyword_code("vt") in rows.keywords
        cut_short = rows.block.cut_short
    mesh = builder.mesh()
    # The format has no counts and no end mark, so a cut shows only in what is left over.
    if textured and not mesh.has_faces:
        raise cut_off("it has texture coordinates but no faces")
    if cut_short and not mesh.has_faces:
        raise cut_off("it has no faces, and its last line has no end (add one, if the points are all there)")
    if mesh.has_faces and mesh.faces.min() >= 0 and _unused_share(mesh) > (0.01 if cut_short else 0.2):
        raise cut_off("many of its vertices have no face (remove those, if the mesh is whole)")
    return mesh


def _join_continued_lines(block: Block) -> Block:
    return replace(block, text=block.text[:-1].replace(b" \\\n", b" ") + b"\n") if b"\\" in block.text else block


def _unused_share(mesh: Mesh) -> float:
    unused = np.ones(len(mesh.vertices) + 1, bool)
    unused.put(mesh.faces, False, mode="clip")
    return np.count_nonzero(unused[:-1]) / max(len(mesh.vertices), 1)
