"""The optional CSV that describes the takes of a `folder` source, as spreadsheets save it or people type it."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from etch_core.body.model import Gender, spelled_gender
from etch_core.datasets.selection import folded
from etch_core.datasets.splits import Take
from etch_core.errors import InputError
from etch_core.split import Split

MAX_TABLE_BYTES = 100_000_000
_COLUMNS = ("subject", "sequence", "gender", "split", "tags", "outfit", "fps")
_SYNONYMS = {"sex": "gender", "tag": "tags", "take": "sequence", "framerate": "fps", "frame rate": "fps"}
# Any other column is passed over in silence, so headings such as "Splits" and "Gender (m/f)" have to be known.
_HEADING = re.compile(rf"({'|'.join([*_COLUMNS, *_SYNONYMS])})s?(?:[ _-]?id)?:?(?: ?[(\[].*)?")
_SPLITS: dict[str, Split] = {"train": "train", "training": "train", "dev": "dev", "val": "val", "validation": "val"}


@dataclass(frozen=True)
class TakeFacts:
    """None where the table is silent."""

    gender: Gender | None = None
    split: Split | None = None
    tags: tuple[str, ...] = ()
    outfit: str | None = None
    fps: float | None = None

    def over(self, general: "TakeFacts") -> "TakeFacts":
        return TakeFacts(
            self.gender or general.gender,
            self.split or general.split,
            tuple(dict.fromkeys(general.tags + self.tags)),
            self.outfit or general.outfit,
            self.fps or general.fps,
        )


def read_take_table(data: bytes, name: str, takes: Collection[Take]) -> dict[Take, TakeFacts]:
    """By take, spelled as in `takes` where it is among them. An empty sequence stands for the whole subject."""
    spellings: dict[Take, set[Take]] = defaultdict(set)
    for subject, sequence in takes:
        for take in ((subject, sequence), (subject, "")):
            spellings[_plain(take)].add(take)
    table: dict[Take, TakeFacts] = {}
    for line, cells in _rows(data, name):
        place, take = f"{name}, line {line}", (cells["subject"], cells["sequence"])
        if not take[0]:
            raise InputError(f"{place}: the subject is empty. Give it on every row.")
        if take not in (candidates := spellings.get(_plain(take), {take})):
            if len(candidates) > 1:
                choices = " or ".join("/".join(candidate) for candidate in sorted(candidates))
                raise InputError(f"{place}: {'/'.join(take)} could be {choices}. Spell it as the folder is spelled.")
            take = min(candidates)
        facts = _facts(cells, place)
        if table.setdefault(take, facts) != facts:
            raise InputError(f"{place}: an earlier row describes {'/'.join(take)} differently. Keep one of them.")
    return table


def _plain(take: Take) -> Take:
    """Spreadsheets save 007 as 7 or 7.0, and capitalise what is typed."""
    subject, sequence = (re.sub(r"^0*(\d+?)(?:[.,]0+)?$", r"\1", folded(name)) for name in take)
    return subject, sequence


def _rows(data: bytes, name: str) -> Iterator[tuple[int, dict[str, str]]]:
    if len(data) > MAX_TABLE_BYTES:
        raise InputError(f"{name} has {len(data):,} bytes, and the limit for a table is {MAX_TABLE_BYTES:,}.")
    try:
        text = data.decode("utf-8-sig")
        delimiter, header, header_line = _find_header(text, name)
        reader = csv.reader(io.StringIO(text, None), delimiter=delimiter, skipinitialspace=True, strict=False)
        for row in reader:
            cells = [cell.strip() for cell in row]
            if reader.line_num <= header_line or not any(cells) or cells[0].startswith("#") or _names(cells) == header:
                continue
            if any("\n" in cell for column, cell in zip(header, cells, strict=False) if column in _COLUMNS):
                raise InputError(f"{name}, line {reader.line_num}: a cell spans lines. Close its quotes.")
            if header[-1] == "tags":
                cells[len(header) - 1 :] = [",".join(cells[len(header) - 1 :])] * (len(cells) >= len(header))
            if any(cells[len(header) :]):
                raise InputError(
                    f"{name}, line {reader.line_num} has more cells than the header. Quote any with {delimiter!r}."
                )
            yield reader.line_num, dict.fromkeys(_COLUMNS, "") | dict(zip(header, cells, strict=False))
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{name} cannot be read: {error}. Save it as CSV in UTF-8.") from error


def _names(cells: list[str]) -> list[str]:
    exact = [_SYNONYMS.get(name, name) for name in (cell.strip("# \t\xa0").lower() for cell in cells)]
    names = [_meant(name, exact) for name in exact]
    while names and not names[-1]:
        names.pop()
    return names


def _meant(name: str, names: list[str]) -> str:
    """Beside "outfit", "outfit id" is another column. Beside "subject", "takes" is how many there are."""
    if not (known := _HEADING.fullmatch(name)) or (name.startswith(("takes", "sequences")) and "subjects" not in names):
        return name
    column = _SYNONYMS.get(known[1], known[1])
    return name if column in names else column


def _find_header(text: str, name: str) -> tuple[str, list[str], int]:
    for number, line in zip(range(1, 50), io.StringIO(text, None), strict=False):
        for delimiter in ",;\t|":
            names = _names(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
            known = [column for column in names if column in _COLUMNS]
            if "subject" in known and len(known) > 1:
                if len(set(known)) < len(known):
                    raise InputError(f"{name}, line {number} names a column twice. Keep one of them.")
                return delimiter, names, number
    raise InputError(f"{name} has no header. Start it with 'subject' and some of {', '.join(_COLUMNS[1:])}.")


def _facts(cells: dict[str, str], place: str) -> TakeFacts:
    fps = cells["fps"].replace(",", ".")
    facts = TakeFacts(
        gender=spelled_gender(cells["gender"]),
        split=_SPLITS.get(cells["split"].lower()),
        tags=tuple(filter(None, (tag.strip() for tag in re.split(r"[,;|]", cells["tags"])))),
        outfit=cells["outfit"] or None,
        fps=float(fps) if re.fullmatch(r"\d+(\.\d+)?", fps) else None,
    )
    for column, value, allowed in (
        ("gender", facts.gender, "female, male or neutral"),
        ("split", facts.split, "train, dev or val"),
        ("fps", facts.fps, "a positive number"),
    ):
        if cells[column] and not value:
            raise InputError(f"{place}: the {column} is {cells[column]!r}. Give {allowed}, or leave it empty.")
    return facts
