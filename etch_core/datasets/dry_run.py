"""Tries one frame of each subject, to catch a misread source and to estimate the cost of the whole."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from etch_core.datasets.building import encode_shard
from etch_core.datasets.preparing import prepare_row
from etch_core.datasets.source import Frame, FrameRef, Source
from etch_core.reports.picture import picture_png

# One unreadable frame says little about a subject.
_ATTEMPTS = 3


@dataclass(frozen=True)
class Trial:
    frame: FrameRef
    problem: str | None = None
    picture: bytes | None = None
    """The true body in the scan, where there is one."""
    seconds: float = 0.0
    size: int = 0


def try_subjects(source: Source, frames: Sequence[FrameRef], points: int) -> Iterator[Trial]:
    subjects: dict[str, list[FrameRef]] = defaultdict(list)
    for ref in frames:
        subjects[ref.subject].append(ref)
    for number, own in enumerate(subjects.values()):
        if number == 0:
            _try_subject(source, own, points)  # Compiles and loads what the timed runs need.
        yield _try_subject(source, own, points)


def _try_subject(source: Source, frames: Sequence[FrameRef], points: int) -> Trial:
    frames = [ref for ref in frames if ref.has_truth] or frames
    for ref in frames[:: -(-len(frames) // _ATTEMPTS)]:
        start = time.perf_counter()
        try:
            frame = source.load(ref)
        except ValueError as error:
            unreadable = Trial(ref, str(error))
            continue
        try:
            row = prepare_row(ref, frame, points)
        except ValueError as error:
            return Trial(ref, str(error), _picture(frame))
        size = len(encode_shard([row], []))
        return Trial(ref, seconds=time.perf_counter() - start, size=size, picture=_picture(frame))
    return unreadable


def _picture(frame: Frame) -> bytes | None:
    try:
        return picture_png(frame.scan, frame.body.mesh, frame.body.joints) if frame.body else None
    except ValueError:
        return None
