"""XYZ: a table with a point on each row, as scanners, spreadsheets and people write it."""

import csv
import re
from dataclasses import dataclass
from itertools import chain
from typing import IO

import numpy as np

from etch_core.errors import InputError
from etch_core.mesh import Mesh
from etch_core.scans.geometry import MeshBuilder
from etch_core.scans.text import WORD, Block, Rows, parse_rows, text_blocks

_SAMPLE_LINES = 500
_GROUPED_DIGITS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_AXIS_NAME = re.compile(r"(?:(?:pos|position|point|points|coord)[ ._:]?)?([xyz])(?:[ _]?[(\[]?(?:m|cm|mm|in)[)\]]?)?")


@dataclass(frozen=True)
class _Layout:
    separator: str
    first_line: int
    """Counted from zero. A title and a header come before it."""
    width: int
    axes: list[int]


def read(file: IO[bytes]) -> Mesh:
    builder, blocks = MeshBuilder(), text_blocks(file)
    first = next(blocks, Block(b"\n", cut_short=False))
    layout = _find_layout([line.decode() for line in first.text.split(b"\n", _SAMPLE_LINES)[:-1]])
    for rows in parse_rows(chain([first], blocks), separators=layout.separator):
        points = rows[rows.first_line + rows.lines > layout.first_line]
        # An empty or a split cell would shift the columns after it.
        points.require(points.sizes == layout.width, f"does not have {layout.width} values, as the other lines do")
        builder.add_columns(points.column(axis) for axis in layout.axes)
    return builder.mesh()


def _find_layout(lines: list[str]) -> _Layout:
    separator = _find_separator(lines)
    rows = next(parse_rows([Block("".join(f"{line}\n" for line in lines).encode(), False)], separators=separator))
    is_number = np.concatenate([[0], np.cumsum(rows.cells != WORD)])
    numbers = is_number[rows.starts + rows.sizes] - is_number[rows.starts]
    if not (numbers >= 3).any():
        example = next((line for line in reversed(lines) if line.strip()), "")
        raise InputError(f"it has no rows of three plain numbers, only {example[:80]!r}. Give x, y and z on each line.")
    width = int(np.bincount(rows.sizes[numbers >= 3]).argmax())
    usual = int(np.bincount(numbers[(numbers >= 3) & (rows.sizes == width)]).argmax())
    # A title may hold numbers too, but not as many, or among words.
    is_point = (numbers >= 3) & ((numbers == rows.sizes) | ((rows.sizes == width) & (numbers >= usual)))
    points = rows[is_point & (rows.sizes == width)]
    first_line = int(rows.lines[is_point.argmax()])
    first_cells = _cells(lines[points.lines[0]], separator)
    axes = _named_axes(lines[:first_line], first_cells, separator) or _unnamed_axes(points)
    _refuse_ambiguous_numbers(
        [[cell for cell in _cells(lines[line], separator) if cell] for line in points.lines], axes, separator
    )
    return _Layout(separator, first_line, width, axes)


def _find_separator(lines: list[str]) -> str:
    """Besides blanks. A comma is the decimal mark if something else splits the line."""
    numeric = [line.partition("#")[0].strip() for line in lines if re.search(r"\d", line.partition("#")[0])] or [""]
    line = re.sub(r'"[^"]*"', "0", numeric[(len(numeric) * 3) // 4])
    for separator in ";|":
        if separator in line:
            return separator
    return "," if "," in line and (len(line.split()) < 3 or re.search(r",\s|\s,|,\S*,", line)) else ""


def _cells(line: str, separator: str) -> list[str]:
    delimiter = separator or ("\t" if "\t" in line else " ")
    cells = [cell.strip() for cell in next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))]
    return [cell for cell in cells if cell] if delimiter == " " else cells


def _named_axes(lines_before: list[str], first_cells: list[str], separator: str) -> list[int] | None:
    for line in reversed(lines_before):
        header = _cells(re.sub(r"\s*[(\[]\w+[)\]]", "", line).lstrip("#/").lower(), separator)
        names = [axis[1] if (axis := _AXIS_NAME.fullmatch(name)) else "" for name in header]
        if not {"x", "y", "z"} <= set(names):
            continue
        columns = [names.index(axis) for axis in "xyz"]
        if len(header) == len(first_cells) and all(first_cells[column] for column in columns):
            # The parser passes over empty cells, and splits words at blanks unless they are quoted.
            return [sum(map(bool, first_cells[:column])) for column in columns]
    return None


def _unnamed_axes(points: Rows) -> list[int]:
    table = points.cells[points.starts[:, None] + np.arange(points.sizes[0])]
    columns = np.flatnonzero(table[0] != WORD).tolist()
    first = table[:, columns[0]]
    counts_rows = len(columns) > 3 and len(first) > 3 and (first == first[0] + np.arange(len(first))).all()
    return list(columns[1:4] if counts_rows else columns[:3])


def _refuse_ambiguous_numbers(rows: list[list[str]], axes: list[int], separator: str) -> None:
    coordinates = [row[axis] for row in rows for axis in axes if axis < len(row)]
    marked = [cell for cell in coordinates if "," in cell or "." in cell]
    with_comma = [cell for cell in marked if "," in cell]
    only_groups = 0 < len(marked) < len(coordinates) and all(map(_GROUPED_DIGITS.fullmatch, marked))
    if 0 < len(with_comma) < len(marked) or (only_groups and (with_comma or separator == ";")):
        raise InputError(
            f"the mark in {(with_comma or marked)[0]!r} may group thousands or start the decimals. "
            "Save it with one decimal mark and no thousands separators."
        )
    if separator == "," and not marked and any(re.fullmatch(r"-0|0\d+", cell) for row in rows for cell in row):
        raise InputError("commas seem to both split its columns and start its decimals. Save it with semicolons.")
