"""PLY: ASCII, little-endian or big-endian, with any further elements and properties."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO

import numpy as np
from jaxtyping import Int, UInt8

from etch_core.errors import InputError
from etch_core.jit import kernel
from etch_core.mesh import Mesh
from etch_core.scans.binary import BLOCK_BYTES, header_lines, record_blocks
from etch_core.scans.geometry import MeshBuilder, check_counts, cut_off
from etch_core.scans.text import CountedRows

_ENCODINGS = ("ascii", "binary_little_endian", "binary_big_endian")
_TYPES = {
    "char": "i1",
    "uchar": "u1",
    "short": "i2",
    "ushort": "u2",
    "int": "i4",
    "uint": "u4",
    "float": "f4",
    "double": "f8",
}
_CORNER_LISTS = ("vertex_indices", "vertex_index")


@dataclass(frozen=True)
class _Property:
    name: str
    type: np.dtype
    count_bytes: int
    """Zero unless it is a list."""


@dataclass(frozen=True)
class _Element:
    name: str
    count: int
    properties: list[_Property] = field(default_factory=list)


def read(file: IO[bytes]) -> Mesh:
    encoding, elements = _read_header(file)
    counts = {element.name: element.count for element in elements}
    check_counts(counts.get("vertex", 0), counts.get("face", 0))
    builder = MeshBuilder()
    body = CountedRows(file) if encoding == "ascii" else None
    for element in elements:
        if element.count == 0:
            continue
        if element.name == "face" and not any(p.count_bytes and p.name in _CORNER_LISTS for p in element.properties):
            raise ValueError("its faces have no vertex_indices")
        if body:
            _read_text(body, element, builder)
        else:
            _read_binary(file, element, encoding == "binary_big_endian", builder)
    return builder.mesh()


def _read_header(file: IO[bytes]) -> tuple[str, list[_Element]]:
    lines = header_lines(file)
    if next(lines) != ["ply"]:
        raise ValueError("it does not start with 'ply'")
    encoding = "ascii"
    elements: list[_Element] = []

    def number_type(name: str) -> np.dtype:
        return np.dtype(_TYPES.get(name, name)).newbyteorder(">" if encoding == "binary_big_endian" else "<")

    while (words := next(lines)) != ["end_header"]:
        match words:
            case ["format", name, *_] if name in _ENCODINGS:
                encoding = name
            case ["element", name, count] if count.isdigit():
                elements.append(_Element(name, int(count)))
            case ["property", "list", count_type, item_type, name] if elements:
                elements[-1].properties.append(
                    _Property(name, number_type(item_type), number_type(count_type).itemsize)
                )
            case ["property", item_type, name] if elements:
                elements[-1].properties.append(_Property(name, number_type(item_type), 0))
            case ["format" | "element" | "property", *_]:
                raise ValueError(f"its header says {' '.join(words)[:80]!r}")
    if any(p.type.kind not in "iuf" or p.count_bytes > 8 for element in elements for p in element.properties):
        raise ValueError("a property's type is not a number")
    return encoding, elements


def _read_text(body: CountedRows, element: _Element, builder: MeshBuilder) -> None:
    for rows in body.take(element.count, f"{element.name} rows"):
        column: int | np.ndarray = 0
        scalars = {}
        for part in element.properties:
            if part.count_bytes:
                sizes = rows.list_sizes(column)
                if element.name == "face" and part.name in _CORNER_LISTS:
                    builder.add_polygons(rows.runs(column + 1, sizes), sizes)
                column = column + sizes
            else:
                scalars[part.name] = column
            column = column + 1
        rows.require(rows.sizes >= column, "has too few values")
        if element.name == "vertex":
            builder.add_columns(rows.column(scalars[axis]) for axis in "xyz")


def _read_binary(file: IO[bytes], element: _Element, big_endian: bool, builder: MeshBuilder) -> None:
    scalars = np.dtype([(p.name, p.type) for p in element.properties if not p.count_bytes])
    if any(part.count_bytes for part in element.properties):
        blocks = _ragged_blocks(file, element, scalars, big_endian, builder)
    else:
        blocks = record_blocks(file, scalars, element.count)
    for records in blocks:
        if element.name == "vertex":
            builder.add_columns(records[axis] for axis in "xyz")


def _ragged_blocks(
    file: IO[bytes], element: _Element, scalars: np.dtype, big_endian: bool, builder: MeshBuilder
) -> Iterator[np.ndarray]:
    """Yields the scalar properties of records that hold lists, and hands the faces among them to the builder."""
    parts = element.properties
    layout = np.array([(part.count_bytes, part.type.itemsize) for part in parts])
    corner_list = next((i for i, p in enumerate(parts) if element.name == "face" and p.name in _CORNER_LISTS), -1)
    left = element.count - (_read_triangles(file, element, builder) if element.name == "face" else 0)
    while left:
        data = np.frombuffer(file.read(BLOCK_BYTES), np.uint8)
        used, scalar_bytes, corner_bytes, sizes = _unpack(data, min(left, len(data)), layout, corner_list, big_endian)
        if used == 0 and len(data) == BLOCK_BYTES:
            raise InputError(f"a list in its {element.name} rows is too long, so it is damaged. Export it again.")
        if used == 0:
            raise cut_off(
                f"it has {element.count - left:,} of the {element.count:,} {element.name} rows that its header promises"
            )
        file.seek(used - len(data), os.SEEK_CUR)
        left -= len(sizes)
        if corner_list >= 0:
            builder.add_polygons(corner_bytes.view(parts[corner_list].type), sizes)
        yield np.ndarray(len(sizes), scalars, scalar_bytes)


def _read_triangles(file: IO[bytes], faces: _Element, builder: MeshBuilder) -> int:
    """Reads blocks while they hold only triangles, whose records have one size. Returns how many faces that was."""
    [corners, *others] = faces.properties
    if not (corners.name in _CORNER_LISTS and corners.count_bytes == 1) or any(p.count_bytes for p in others):
        return 0
    # Copying a face's corners as one item is several times as quick as copying three.
    sizes = {"corners": 3 * corners.type.itemsize, "others": sum(p.type.itemsize for p in others)}
    record, done = np.dtype([("count", "u1"), *((name, f"V{size}") for name, size in sizes.items())]), 0
    while done < faces.count:
        data = file.read(min(BLOCK_BYTES, (faces.count - done) * record.itemsize))
        records = np.frombuffer(data, record, len(data) // record.itemsize)
        taken = len(records) if (records["count"] == 3).all() else 0
        file.seek(taken * record.itemsize - len(data), os.SEEK_CUR)
        if not taken:
            break
        builder.add_triangles(records["corners"].copy().view(corners.type).reshape(-1, 3))
        done += taken
    return done


@kernel
def _unpack(
    data: UInt8[np.ndarray, "bytes"], most: int, layout: Int[np.ndarray, "properties 2"], wanted: int, big_endian: bool
) -> tuple[int, UInt8[np.ndarray, "_"], UInt8[np.ndarray, "_"], Int[np.ndarray, "records"]]:
    """Of the whole records in `data`: the bytes used, the scalars, the wanted list's items, and its sizes."""
    scalars, items, sizes = np.empty(len(data), np.uint8), np.empty(len(data), np.uint8), np.zeros(most, np.int64)
    at = scalars_end = items_end = 0
    for record in range(most):
        start, items_start = at, items_end
        for part in range(len(layout)):
            count_bytes = layout[part, 0]
            size = 0 if count_bytes else 1
            for byte in range(count_bytes if at + count_bytes <= len(data) else 0):
                size = min(size << 8 | data[at + (byte if big_endian else count_bytes - 1 - byte)], len(data))
            at += count_bytes
            end = at + size * layout[part, 1]
            if end > len(data):
                return start, scalars, items[:items_start], sizes[:record]
            if part == wanted:
                sizes[record] = size
                for byte in range(at, end):
                    items[items_end] = data[byte]
                    items_end += 1
            elif count_bytes == 0:
                for byte in range(at, end):
                    scalars[scalars_end] = data[byte]
                    scalars_end += 1
            at = end
    return at, scalars, items[:items_end], sizes
