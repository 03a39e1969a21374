"""Spreads the steps of fitting over this machine's cores."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import joblib

from etch_core.errors import InputError
from etch_core.fitting.steps import Failure, Fitter, Result

# Workers start side by side, in about the time that this many scans take. A large file counts as several.
_SCANS_A_START, _BYTES_A_SCAN = 20, 20_000_000
_WORKER_BYTES, _BYTES_PER_FILE_BYTE = 1 << 30, 6
# The weights travel with each call.
_STEPS_A_CALL = 4


def useful_workers(scans: Collection[str]) -> int:
    sizes = [path.stat().st_size for path in map(Path, scans) if os.path.isfile(path)]  # noqa: PTH113
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with_room = memory // 2 // (_WORKER_BYTES + _BYTES_PER_FILE_BYTE * max(sizes, default=0))
    workers, work = max(1, min(int(joblib.cpu_count()), with_room, len(sizes))), len(sizes) + sum(sizes) / _BYTES_A_SCAN
    return workers if _SCANS_A_START + work / workers < work else 1


def run_steps(fitter: Fitter, steps: Sequence[Callable[[Fitter], Result]], workers: int) -> Iterator[Result | Failure]:
    """In order. One worker is this process."""
    size = 1 if workers == 1 else max(1, min(_STEPS_A_CALL, len(steps) // (4 * workers)))
    calls = (joblib.delayed(_run)(fitter, steps[first : first + size]) for first in range(0, len(steps), size))
    try:
        for results in joblib.Parallel(workers, return_as="generator", batch_size=1, max_nbytes=None)(calls):
            yield from results
    except BrokenProcessPool as error:
        raise InputError("A worker process died. If memory is short, lower --workers.") from error


def _run(fitter: Fitter, steps: Sequence[Callable[[Fitter], Result]]) -> list[Result | Failure]:
    return list(map(fitter.take, steps))
