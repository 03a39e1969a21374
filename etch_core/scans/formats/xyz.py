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
from etch_core.scans.text import WORD, Block, parse_rows, text_blocks

_SAMPLE_LINES = 500
_GROUPED_DIGITS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_DECIMAL = re.compile(r"\d[.,]\d")
_MANGLED = re.compile(r"\W?\d+(?:[.,]|\s+[-+]?)\d")
_AXIS_NAME = re.compile(r"(?:(?:pos|position|point|points|coord)[ ._:]?)?([xyz])(?:[ _](?:m|cm|mm|in))?")


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    first_line: int
    """Counted from zero. A title and a header come before it."""
    axes: list[int]
    fewest_cells: int
    most_cells: float


def read(file: IO[bytes]) -> Mesh:
    builder, blocks = MeshBuilder(), text_blocks(file)
    first = next(blocks, Block(b"\n", cut_short=False))
    layout = _find_layout([line.decode() for line in first.text.split(b"\n", _SAMPLE_LINES)[:-1]])
    for rows in parse_rows(chain([first], blocks), delimiter=layout.delimiter):
        points = rows[rows.first_line + rows.lines > layout.first_line]
        points.require(points.sizes >= layout.fewest_cells, "has fewer values than the other lines")
        points.require(points.sizes <= layout.most_cells, "has more values than the header or the other lines")
        builder.add_columns(points.column(axis) for axis in layout.axes)
    return builder.mesh()


def _find_layout(lines: list[str]) -> _Layout:
    delimiter = _find_delimiter(lines)
    rows = next(parse_rows([Block("".join(f"{line}\n" for line in lines).encode(), False)], delimiter=delimiter))
    numbers_before = np.concatenate([[0], np.cumsum(rows.cells != WORD)])
    numbers = numbers_before[rows.starts + rows.sizes] - numbers_before[rows.starts]
    if not (numbers >= 3).any():
        example = next((line for line in reversed(lines) if line.strip()), "")
        raise InputError(f"it has no rows of three plain numbers, only {example[:80]!r}. Give x, y and z a cell each.")
    width = int(np.bincount(rows.sizes[numbers >= 3]).argmax())
    # A title may hold numbers too, but among another count of words.
    is_point = (numbers >= 3) & ((rows.sizes == width) | (numbers == rows.sizes) | bool(delimiter))
    points = rows[is_point & (rows.sizes == width)]
    # A mistyped first point is no title.
    has_decimals = np.array([len(_DECIMAL.findall(lines[line])) >= 2 for line in rows.lines])
    first_line = int(rows.lines[(is_point | (has_decimals & (numbers >= 2))).argmax()])
    cells = [_cells(lines[line], delimiter) for line in points.lines]

    table = points.cells[points.starts[:, None] + np.arange(width)]
    # Labels are passed over, but not numbers in a form that cannot be read, or the next column would take their place.
    columns = [
        i for i, cell in enumerate([*cells[0], *[""] * width][:width]) if table[0, i] != WORD or _MANGLED.match(cell)
    ]
    # Point numbers are whole and rising; deleted rows leave gaps in them.
    leading = table[:, columns[0]]
    counts_rows = len(columns) > 3 and len(table) > 3 and bool(((np.diff(leading) > 0) & (leading[1:] % 1 == 0)).all())
    axes, header = columns[counts_rows:][:3], _find_header(lines[:first_line], delimiter)
    if header:
        # A column of row names often has no heading.
        shift = len(header) == width - 1 and header[0] != "" and axes[0] == 1
        axes = [header.index(axis) + shift for axis in "xyz"]
    _refuse_ambiguous_numbers(cells, axes, delimiter)

    # A lost blank or a stray comma shifts the columns after it. Other delimiters keep each cell in its place.
    if not delimiter:
        return _Layout(delimiter, first_line, axes, width, width)
    whole_numbers = not any("." in cell or "," in cell for row in cells for cell in row)
    most = np.inf if delimiter != "," else len(header) if header and whole_numbers else max(width, len(header))
    return _Layout(delimiter, first_line, axes, 3, most)


def _find_delimiter(lines: list[str]) -> str:
    """Empty for blanks. A comma is the decimal mark if something else splits the line."""
    numeric = [bare for line in lines if re.search(r"\d", bare := re.sub(r'"[^"]*"', "0", line).partition("#")[0])]
    later = numeric[len(numeric) // 2 :] or [""]
    line = later[len(later) // 2]
    for delimiter in ";|":
        if delimiter in line:
            return delimiter
    if "," in line and (len(line.split()) < 3 or re.search(r",\s|\s,|,\S*,", line)):
        return ","
    # Tabs that merely line up the columns come in varying numbers.
    tabs = {other.count("\t") for other in numeric[-20:] if len(other.split()) >= 3}
    is_table = len(tabs) == 1 and line.strip().count("\t") >= 2 and not re.search(r"\t\t|\d +[-+.\d]", line.strip())
    return "\t" if is_table else ""


def _cells(line: str, delimiter: str) -> list[str]:
    line = line[:10_000] if delimiter else " ".join(line[:10_000].split())
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter or " ", skipinitialspace=True))]


def _find_header(lines: list[str], delimiter: str) -> list[str]:
    """The axis that each column holds, or an empty name. No names, if no line names all three."""
    for line in reversed(lines):
        header = _cells(re.sub(r" ?[(\[]\w+[)\]]", "", line).lstrip("#/").lower(), delimiter)
        names = [axis[1] if (axis := _AXIS_NAME.fullmatch(name)) else "" for name in header]
        if {"x", "y", "z"} <= set(names) and (delimiter or not line.startswith("#") or names[0]):
            return names
    return []


def _refuse_ambiguous_numbers(rows: list[list[str]], axes: list[int], delimiter: str) -> None:
    coordinates = [row[axis] for row in rows for axis in axes if axis < len(row)]
    marked = [cell for cell in coordinates if "," in cell or "." in cell]
    with_comma = [cell for cell in marked if "," in cell]
    only_groups = 0 < len(marked) < len(coordinates) and all(map(_GROUPED_DIGITS.fullmatch, marked))
    if 0 < len(with_comma) < len(marked) or (only_groups and (with_comma or delimiter == ";")):
        raise InputError(
            f"the mark in {(with_comma or marked)[0]!r} may group thousands or start the decimals. "
            "Save it with one decimal mark and no thousands separators."
        )
    if delimiter == "," and not marked and any(re.fullmatch(r"-0|0\d+", cell) for row in rows for cell in row):
        raise InputError("commas seem to both split its columns and start its decimals. Save it with semicolons.")
