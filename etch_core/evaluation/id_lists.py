"""A user's own subset: a file of frame ids."""

import csv
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import PurePosixPath

from etch_core.datasets.tree import Tree
from etch_core.errors import InputError
from etch_core.store.files import absolute_url
from etch_core.unpickling import load_pickle

_HEADINGS = {"id", "ids", "frame", "frames", "frame_id", "frame id", "frame_ids", "frame ids"}


@dataclass(frozen=True)
class IdList:
    name: str
    frame_ids: frozenset[str]
    unknown: tuple[str, ...]
    """The lines that name none of the evaluated frames."""


def read_id_list(location: str, frame_ids: Collection[str]) -> IdList:
    """Text with an id on each line, alone or in any column of a table; or a pickled list, as the ETCH authors keep."""
    folder, _, name = absolute_url(location).rpartition("/")
    data, path = Tree(folder).read(name), PurePosixPath(name)
    if path.suffix.lower() != ".pkl":
        try:
            lines = data.decode("utf-8-sig").splitlines()
        except UnicodeDecodeError:
            raise InputError(f"{location} is not UTF-8 text. Save it as UTF-8, with one frame id a line.") from None
    elif isinstance(listed := load_pickle(data, location), list | tuple | set):
        lines = list(map(str, listed))
    else:
        raise InputError(f"{location} is not a list of frame ids. Give a text file with one id a line.")

    # An id's own spelling wins over that of another id in other letter case.
    spellings = {frame_id.casefold(): frame_id for frame_id in frame_ids} | {
        frame_id: frame_id for frame_id in frame_ids
    }
    found, unknown = set(), []
    for line in lines:
        if len(line) > csv.field_size_limit():
            raise InputError(f"{location} has a line of {len(line):,} characters. Write one id a line.")
        readings = [line] if line.strip() in spellings else _readings(line)
        cells = [cell for text in readings if (cell := text.strip().strip("\"'"))]
        if named := {frame_id for cell in cells if (frame_id := spellings.get(cell) or spellings.get(cell.casefold()))}:
            found |= named
        elif re.search(r"\w", line) and (found or _HEADINGS.isdisjoint(map(str.casefold, cells))):
            unknown.append(line.strip()[:100])
    if not found:
        raise InputError(
            f"{location} names none of the evaluated frames. Write one id a line, such as {min(frame_ids)}."
        )
    return IdList(path.stem, frozenset(found), tuple(unknown))


def _readings(line: str) -> list[str]:
    """The whole line, and its cells under each separator. An id may itself hold any of them."""
    rows = (row for separator in ",;|\t " for row in csv.reader([line], delimiter=separator))
    return [line, *(cell for row in rows for cell in row)]
