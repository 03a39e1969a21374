"""The Point Cloud Library's PCD: ascii, binary and binary_compressed."""

import struct
from itertools import accumulate
from typing import IO

import numpy as np
from jaxtyping import UInt8

from etch_core.jit import kernel
from etch_core.mesh import Mesh
from etch_core.scans.binary import header_lines, read_exactly, record_blocks
from etch_core.scans.geometry import MeshBuilder, check_counts, without_holes
from etch_core.scans.text import CountedRows


def read(file: IO[bytes]) -> Mesh:
    header: dict[str, list[str]] = {"height": ["1"]}
    lines = header_lines(file)
    while "data" not in header:
        key, *header_values = next(lines)
        header[key] = header_values
    height = int(header["height"][0])
    count = int(header["points"][0]) if "points" in header else int(header["width"][0]) * height
    check_counts(points=count)
    fields = header["fields"]
    if not {"x", "y", "z"} <= set(fields):
        raise ValueError("it has no x, y and z fields")
    axes = [fields.index(axis) for axis in "xyz"]
    repeats = [int(repeat) for repeat in header.get("count", ["1"] * len(fields))]
    offsets = [0, *accumulate(int(size) * repeat for size, repeat in zip(header["size"], repeats, strict=True))]
    types = [np.dtype(f"<{header['type'][axis]}{header['size'][axis]}") for axis in axes]

    builder = MeshBuilder()
    match header["data"]:
        case ["ascii"]:
            for rows in CountedRows(file).take(count, "points"):
                rows.require(rows.sizes >= sum(repeats), "has too few values")
                builder.add_columns(rows.column(sum(repeats[:axis])) for axis in axes)
        case ["binary"]:
            layout = {
                "names": list("xyz"),
                "formats": types,
                "offsets": [offsets[a] for a in axes],
                "itemsize": offsets[-1],
            }
            for records in record_blocks(file, np.dtype(layout), count):  # type: ignore[call-overload]
                builder.add_columns(records[axis] for axis in "xyz")
        case ["binary_compressed"]:
            packed_size, size = struct.unpack("<II", read_exactly(file, 8))
            if size != count * offsets[-1]:
                raise ValueError("its compressed data does not match its header")
            # Stored field by field, so whatever follows the coordinates need not be unpacked.
            needed = count * offsets[max(axes) + 1]
            data = _lzf_decompress(np.frombuffer(read_exactly(file, packed_size), np.uint8), needed)
            if len(data) < needed:
                raise ValueError("its compressed data is damaged")
            builder.add_columns(
                np.frombuffer(data, kind, count, count * offsets[axis]) for axis, kind in zip(axes, types, strict=True)
            )
        case other:
            raise ValueError(f"its DATA is {' '.join(other)[:40]!r}")
    cloud = builder.mesh()
    return Mesh(without_holes(cloud.vertices), cloud.faces) if height > 1 else cloud


@kernel
def _lzf_decompress(packed: UInt8[np.ndarray, "packed"], size: int) -> UInt8[np.ndarray, "bytes"]:
    """The first `size` bytes, or fewer if the data is damaged. The Python bindings of LZF need a compiler."""
    data = np.empty(size, np.uint8)
    at = end = 0
    while at + 1 < len(packed) and end < size:
        control = int(packed[at])
        at += 1
        if control < 32:
            for _ in range(min(control + 1, size - end, len(packed) - at)):
                data[end] = packed[at]
                at, end = at + 1, end + 1
            continue
        length = (control >> 5) + 2
        if length == 9 and at + 1 < len(packed):
            length += packed[at]
            at += 1
        distance = ((control & 31) << 8) + packed[at] + 1
        at += 1
        if distance > end:
            break
        for _ in range(min(length, size - end)):
            data[end] = data[end - distance]
            end += 1
    return data[:end]
