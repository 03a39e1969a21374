"""Lines of numbers, parsed a block at a time: the common ground of OBJ, OFF, XYZ and ASCII PLY, PCD and STL.

Table parsers cannot take these formats' ragged and mixed lines, and mesh libraries are ten times slower.
"""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import IO

import numpy as np
from jaxtyping import Float, Int, UInt8

from etch_core.errors import InputError
from etch_core.jit import kernel
from etch_core.scans.binary import BLOCK_BYTES
from etch_core.scans.geometry import cut_off

# Stands for a cell that is not a number, which is an error only where a format needs that cell.
WORD = float(np.finfo(np.float64).min)
_POWERS_OF_TEN = np.array([float(f"1e{power}") for power in range(309)])
_TAB, _NEWLINE, _SPACE, _QUOTE, _HASH, _PLUS, _COMMA, _MINUS, _DOT, _SLASH, _ZERO, _NINE, _E = b'\t\n "#+,-./09e'
_LOWER_CASE = 0x20
_FIXED_FORMAT_LINES = 120


def keyword_code(word: str) -> int:
    return int.from_bytes(word.encode())


_NAN, _INF = keyword_code("nan"), keyword_code("inf")


@dataclass(frozen=True, eq=False)
class Block:
    """Whole lines of a file."""

    text: bytes
    cut_short: bool
    """The file ends here, without a line end."""


@dataclass(frozen=True, eq=False)
class Rows:
    """The lines of a block that hold something. Row `i` is `sizes[i]` cells from `starts[i]` on."""

    block: Block
    first_line: int
    cells: Float[np.ndarray, "cells"]
    starts: Int[np.ndarray, "rows"]
    sizes: Int[np.ndarray, "rows"]
    lines: Int[np.ndarray, "rows"]
    keywords: Int[np.ndarray, "rows"]

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice | np.ndarray) -> "Rows":
        return replace(
            self, starts=self.starts[rows], sizes=self.sizes[rows], lines=self.lines[rows], keywords=self.keywords[rows]
        )

    def column(self, index: int | Int[np.ndarray, "rows"]) -> Float[np.ndarray, "rows"]:
        self.require(self.sizes > index, "has too few values")
        numbers = self.cells[self.starts + index]
        self.require(numbers != WORD, "has a value that is not a plain number")
        return np.asarray(numbers)

    def list_sizes(self, index: int | Int[np.ndarray, "rows"]) -> Int[np.ndarray, "rows"]:
        """A column that counts the cells after it."""
        sizes = self.column(index)
        self.require((sizes >= 0) & (index + sizes < self.sizes), "has too few values")
        return sizes.astype(np.int64)

    def runs(
        self, first: int | Int[np.ndarray, "rows"], sizes: Int[np.ndarray, "rows"]
    ) -> Float[np.ndarray, "corners"]:
        """So many cells of each row, end to end. The caller has checked that the rows are long enough."""
        ends = np.cumsum(sizes)
        numbers = self.cells[np.repeat(self.starts + first + sizes - ends, sizes) + np.arange(sizes.sum())]
        if (words := numbers == WORD).any():
            self.require(ends <= words.argmax(), "has a value that is not a plain number")
        return np.asarray(numbers)

    def require(self, holds: np.ndarray, complaint: str) -> None:
        if holds.all():
            return
        line = int(self.lines[holds.argmin()])
        texts = self.block.text.splitlines()
        evidence = f"line {self.first_line + line} {complaint}: {texts[line].decode()[:80]!r}"
        if self.block.cut_short and line == len(texts) - 1:
            raise InputError(f"{evidence}. The file ends there, so it may be cut off. If so, copy or export it again.")
        raise InputError(f"{evidence}. Correct or remove that line.")


def text_blocks(file: IO[bytes]) -> Iterator[Block]:
    stream = io.TextIOWrapper(file, "utf-8-sig", "replace")
    try:
        while text := stream.read(BLOCK_BYTES):
            text += stream.readline(BLOCK_BYTES)
            if "\0" in text:
                raise InputError("it holds zero bytes, so it is damaged, binary or UTF-16. Save it as UTF-8 text.")
            if cut_short := not text.endswith("\n"):
                if stream.read(1):
                    raise ValueError("one of its lines is over a megabyte long")
                _check_last_number(text)
                text += "\n"
            yield Block(text.encode(), cut_short)
    finally:
        # Otherwise the wrapper would close the caller's file.
        if not file.closed:
            stream.detach()


def parse_rows(
    blocks: Iterable[Block], *, keywords: Sequence[str] = (), delimiter: str = "", first_line: int = 1
) -> Iterator[Rows]:
    """Cells are split at the delimiter, or else at blanks. The decimal mark is a dot or a comma; `#` starts a comment.

    With `keywords`, each line starts with a word. Only lines with one of these are parsed, and `4/5/6` reads as 4.
    """
    codes = np.array([keyword_code(word) for word in keywords], np.int64)
    for block in blocks:
        cells, table, line_count = _parse(np.frombuffer(block.text, np.uint8), keyword_code(delimiter), codes)
        yield Rows(block, first_line, cells, table[:, 0], table[:, 1], table[:, 2], table[:, 3])
        first_line += line_count


class CountedRows:
    """The rest of a file whose header says how many rows each of its sections has."""

    def __init__(self, file: IO[bytes]) -> None:
        header_size = file.tell()
        file.seek(0)
        self._blocks = parse_rows(text_blocks(file), first_line=file.read(header_size).count(b"\n") + 1)
        self._unread: Rows | None = None

    def take(self, count: int, things: str) -> Iterator[Rows]:
        left = count
        while left > 0:
            rows = self._unread or next(self._blocks, None)
            if rows is None:
                raise cut_off(f"it has {count - left:,} of the {count:,} {things} that its header promises")
            self._unread = rows[left:]
            yield rows[:left]
            left -= len(rows)


def _check_last_number(text: str) -> None:
    """A missing line end is harmless, unless the lines before all end in a number with more decimals.

    It takes many lines to rule out a writer that drops trailing zeros.
    """
    *lines, last = text[-(1 << 15) :].split("\n")[-_FIXED_FORMAT_LINES - 1 :]
    *usual, found = [len(end[1]) if (end := re.search(r"\.(\d[-+\deE]*)$", line)) else 0 for line in (*lines, last)]
    is_fixed_format = len(usual) == _FIXED_FORMAT_LINES and len(set(usual)) == 1
    if is_fixed_format and usual[0] > max(found, 2) and re.search(r"\d\.\d.*[-.\d]$", last):
        raise cut_off(f"it ends within a number: {last[:80]!r}")


@kernel
def _parse(
    text: UInt8[np.ndarray, "bytes"], delimiter: int, keywords: Int[np.ndarray, "keywords"]
) -> tuple[Float[np.ndarray, "cells"], Int[np.ndarray, "rows 4"], int]:
    """The text ends with a line end, which stops every inner loop. The table holds start, size, line and keyword."""
    is_blank, ends_cell = np.zeros(256, np.bool_), np.zeros(256, np.bool_)
    is_blank[_SPACE] = is_blank[_TAB] = True
    ends_cell[_SPACE] = ends_cell[_TAB] = delimiter == 0
    is_blank[delimiter] = False
    ends_cell[delimiter] = ends_cell[_NEWLINE] = ends_cell[_HASH] = True
    cells = np.empty(len(text))
    table = np.empty((len(text) // 2 + 1, 4), np.int64)
    at = cell = row = line = 0
    while at < len(text):
        start, filled, keyword, wanted = cell, cell, 0, len(keywords) == 0
        if not wanted:
            while is_blank[text[at]]:
                at += 1
            while not ends_cell[text[at]]:
                keyword = keyword << 8 | text[at] | _LOWER_CASE
                at += 1
            for code in keywords:
                wanted |= keyword == code
        while wanted:
            while is_blank[text[at]]:
                at += 1
            if text[at] == _NEWLINE or text[at] == _HASH:
                break
            quoted = text[at] == _QUOTE
            first = at + quoted
            number, end = _number(text, first, quoted or delimiter != _COMMA)
            at = end
            while quoted and text[at] != _NEWLINE and text[at] != _QUOTE:
                at += 1
            is_empty, is_whole = at == first and (quoted or ends_cell[text[at]]), at == end
            at += quoted and text[at] == _QUOTE
            while not ends_cell[text[at]]:
                is_whole &= is_blank[text[at]]
                at += 1
            at += text[at] == delimiter
            cells[cell] = number if is_whole or (keyword != 0 and text[end] == _SLASH) else WORD
            cell += 1
            filled = filled if is_empty else cell
        cell = filled
        while text[at] != _NEWLINE:
            at += 1
        if cell > start or keyword != 0:
            table[row, 0], table[row, 1], table[row, 2], table[row, 3] = start, cell - start, line, keyword
            row += 1
        at += 1
        line += 1
    return cells[:cell], table[:row], line


@kernel
def _number(text: UInt8[np.ndarray, "bytes"], at: int, decimal_comma: bool) -> tuple[float, int]:
    """The number that starts here, and where it ends. Exact up to 15 digits, and within two ulps beyond."""
    sign = -1.0 if text[at] == _MINUS else 1.0
    at += text[at] == _MINUS or text[at] == _PLUS
    mantissa = digits = exponent = in_fraction = 0
    while True:
        byte = text[at]
        if _ZERO <= byte <= _NINE:
            if mantissa < 10**17:
                mantissa = mantissa * 10 + (byte - _ZERO)
                exponent -= in_fraction
            else:
                exponent += 1 - in_fraction
            digits += 1
        elif not in_fraction and (byte == _DOT or (decimal_comma and byte == _COMMA)):
            in_fraction = 1
        else:
            break
        at += 1
    if digits == 0:
        word = 0
        while 97 <= text[at] | _LOWER_CASE <= 122:
            word = word << 8 | text[at] | _LOWER_CASE
            at += 1
        return (np.nan if word in (_NAN, _INF) else WORD), at
    if text[at] | _LOWER_CASE == _E:
        direction = -1 if text[at + 1] == _MINUS else 1
        at += 1 + (text[at + 1] == _MINUS or text[at + 1] == _PLUS)
        if not _ZERO <= text[at] <= _NINE:
            return WORD, at
        power = 0
        while _ZERO <= text[at] <= _NINE:
            power = min(power * 10 + (text[at] - _ZERO), 1000)
            at += 1
        exponent += direction * power
    scale = _POWERS_OF_TEN[min(abs(exponent), 308)]
    return sign * (mantissa / scale if exponent < 0 else mantissa * scale), at
