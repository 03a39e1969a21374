"""The commands that start no server, each from a cold process."""

import os
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from etch_core.errors import InputError
from etch_flows.bench.inputs import FACES, scanned_person, take, write_frame
from etch_flows.bench.timing import Stopwatch, Timing

ETCH = str(Path(sysconfig.get_path("scripts"), "etch"))


def run(command: Sequence[str], folder: Path, environment: Mapping[str, str]) -> None:
    ended = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if ended.returncode:
        raise InputError(f"`{' '.join(command)}` failed: {(ended.stdout + ended.stderr)[-1000:]}")


def measure(watch: Stopwatch, quick: bool) -> Iterator[Timing]:
    with TemporaryDirectory() as folder:
        write_frame(root := Path(folder), "one", scanned_person(0))

        def timed(*command: str, repeats: int = 1 if quick else 3, **environment: str) -> float:
            return median(watch.once(partial(run, command, root, os.environ | environment)) for _ in range(repeats))

        yield Timing("etch --help", timed(ETCH, "--help"), "starting Python", timed(sys.executable, "-c", "pass"))
        one = (ETCH, "fit", "scans/one.ply", "--out", "fits")
        timed(*one, repeats=1)  # Compiles, if nothing has yet.
        cold_s = timed(*one)
        yield Timing("etch fit, one scan", cold_s, "importing torch", timed(sys.executable, "-c", "import torch"))

        for number, frame in enumerate(frames := take(3 if quick else 64)):
            write_frame(root, f"take/{number}", frame)
        fit, title = (ETCH, "fit", "scans/take"), f"{len(frames)} frames of {FACES:,} faces"
        single_s = timed(*fit, "--out", "single", repeats=1)
        if not quick:
            alone_s = timed(*fit, "--out", "alone", "--workers", "1", repeats=1)
            yield Timing(f"etch fit, {title}", single_s, "--workers 1", alone_s)
        whole_s = timed(*fit, "--out", "whole", "--sequence", repeats=1)
        yield Timing(f"etch fit --sequence, {title}", whole_s, "frame by frame", single_s)
        for kind in ("glb",) if quick else ("glb", "amass", "tightness"):
            seconds = timed(ETCH, "convert", "whole", "--format", kind, repeats=1)
            yield Timing(f"etch convert to {kind}, {title}", seconds, "fitting them", whole_s)
        if not quick:
            first_s = timed(*one, repeats=1, NUMBA_CACHE_DIR=f"{root}/nothing-compiled")
            yield Timing("etch fit, the very first time", first_s, "later times", cold_s, "compiles its kernels")
