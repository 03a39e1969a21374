"""Choosing frames by name."""

import unicodedata
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Protocol, TypeVar

from pydantic import BaseModel, ConfigDict

from etch_core.errors import InputError


class Named(Protocol):
    @property
    def frame_id(self) -> str: ...
    @property
    def subject(self) -> str: ...
    @property
    def sequence(self) -> str: ...
    @property
    def frame_index(self) -> int: ...
    @property
    def source_uri(self) -> str: ...


AnyFrame = TypeVar("AnyFrame", bound=Named)
_NAMES: dict[str, Callable[[Named], list[str]]] = {
    "subject": lambda frame: [frame.subject],
    "sequence": lambda frame: [frame.sequence],
    "frame": lambda frame: [
        frame.frame_id,
        PurePosixPath(frame.source_uri).name,
        PurePosixPath(frame.source_uri).stem,
        str(frame.frame_index),
    ],
}


class Selection(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    subject: tuple[str, ...] = ()
    """Keep only this subject. May be repeated, and may hold * and ?."""
    sequence: tuple[str, ...] = ()
    """Keep only this sequence. May be repeated, and may hold * and ?."""
    frame: tuple[str, ...] = ()
    """Keep only this frame, by id, file name or number. May be repeated, and may hold * and ?."""

    def given(self) -> dict[str, tuple[str, ...]]:
        return {field: patterns for field, patterns in self if patterns}

    def apply(self, frames: Sequence[AnyFrame]) -> Sequence[AnyFrame]:
        """A name that matches nothing is an error, since it is most likely mistyped."""
        for field, patterns in self.given().items():
            names = [_NAMES[field](frame) for frame in frames]
            distinct = {name for own in names for name in own}
            chosen: set[str] = set()
            for pattern in patterns:
                if not (matches := _matching(distinct, pattern.strip())):
                    known = sorted({own[0] for own in names})
                    listed = ", ".join(known[:8]) + (", ..." if len(known) > 8 else "")
                    raise InputError(f"No {field} is named {pattern!r}. There are: {listed}.")
                chosen |= matches
            frames = [frame for frame, own in zip(frames, names, strict=True) if not chosen.isdisjoint(own)]
        return frames


EVERY_FRAME = Selection()


def folded(name: str) -> str:
    """The same however a name is typed. macOS stores an accent apart from its letter, and keyboards do not."""
    return unicodedata.normalize("NFKC", name).casefold()


def _matching(names: set[str], pattern: str) -> set[str]:
    if pattern in names:
        return {pattern}
    if pattern.isdecimal():
        return {name for name in names if name.isdecimal() and int(name) == int(pattern)}
    return {name for name in names if fnmatchcase(folded(name), folded(pattern))}
