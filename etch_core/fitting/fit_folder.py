"""The folder that `etch fit` writes into.

A file there is replaced only if it is an earlier fit of the same scan, as we wrote it. Otherwise the new fit takes
another name.
"""

import hashlib
import os
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from etch_core.datasets.tree import Tree, disk_stamp
from etch_core.errors import InputError
from etch_core.fitting import outputs
from etch_core.fitting.outputs import SUFFIXES, TABLE, FitRow, as_text
from etch_core.fitting.scan import ScanFit
from etch_core.mesh import Mesh
from etch_core.scans.reading import SCAN_SUFFIXES, read_scan


@dataclass(frozen=True)
class Job:
    scan: Path
    """Absolute. A folder only if it holds no scans."""
    stem: Path
    """The outputs' path, less their suffix."""

    def output(self, suffix: str) -> Path:
        return self.stem.with_name(self.stem.name + suffix)

    def read(self) -> Mesh:
        if self.scan.is_dir():
            raise InputError(f"{self.scan} holds no scans. They end in {', '.join(SCAN_SUFFIXES)}.")
        return read_scan(self.scan)


@dataclass(frozen=True)
class _EarlierFit:
    scan: str
    scan_stamp: str
    checksums: str


def plan_jobs(inputs: Sequence[Path], out: Path) -> list[Job]:
    """A folder gives its scans at any depth, and their fits keep their place below it."""
    places: dict[Path, Path] = {}
    for given in inputs:
        below = sorted(Tree(str(_resolved(given))).files("", SCAN_SUFFIXES)) if given.is_dir() else []
        scans = {given / path: Path(path) for path in below if not _fit_of(given / path)}
        for scan, place in (scans or {given: Path(given.name or "folder")}).items():
            # A link keeps its own name, since the suffix gives the format.
            places.setdefault(_resolved(scan.parent) / scan.name, _resolved(out) / place)
    # Compared without case, as some file systems do.
    taken: set[str] = set()
    jobs, originals = [], set(map(_resolved, places))
    for scan, place in places.items():
        for name in outputs.output_names(place):
            job = Job(scan, place.with_name(name))
            if str(job.stem).casefold() not in taken and _is_free(job, originals):
                taken.add(str(job.stem).casefold())
                jobs.append(job)
                break
    return jobs


def write_fit(job: Job, scan: Mesh, fit: ScanFit) -> FitRow:
    for suffix, data in outputs.fit_files(as_text(job.scan), scan, fit, disk_stamp(job.scan.stat())).items():
        outputs.write_whole(job.output(suffix), data)
    return outputs.fit_row(as_text(job.scan), as_text(job.output(".ply")), fit)


def write_failure(job: Job, message: str) -> FitRow:
    """Removes an earlier fit if the scan has changed, since it would pass for a fit of what the file now holds."""
    if earlier := _fit_of(job.output(".npz")):
        if not job.scan.exists() or earlier.scan_stamp == disk_stamp(job.scan.stat()):
            message += f" Its earlier fit, {job.output('.ply')}, is kept."
        else:
            for suffix in reversed(SUFFIXES):
                job.output(suffix).unlink(missing_ok=True)
    return FitRow(as_text(job.scan), "failed", as_text(message))


def read_table(out: Path) -> list[FitRow]:
    path = out / TABLE
    try:
        return [FitRow(**cells) for cells in pq.ParquetFile(path).read().to_pylist()] if path.exists() else []
    except (pa.ArrowException, TypeError) as error:
        raise InputError(f"{path} was not written by `etch fit`. Move it, or choose another --out.") from error


def write_table(out: Path, rows: Sequence[FitRow]) -> None:
    """Keeps the rows of other scans that were fitted into this folder before, since their files are still there."""
    replaced = {row.scan for row in rows}
    kept = [row for row in read_table(out) if row.output and row.scan not in replaced]
    outputs.write_whole(out / TABLE, outputs.table_bytes([*kept, *rows]))


def _is_free(job: Job, inputs: set[Path]) -> bool:
    for file in map(job.output, SUFFIXES):
        if _resolved(file) in inputs:
            return False
        if os.path.lexists(file) and not ((earlier := _fit_of(file)) and earlier.scan == as_text(job.scan)):
            return False
    return True


def _fit_of(file: Path) -> _EarlierFit | None:
    """The fit that a file is an untouched part of, if any."""
    try:
        with zipfile.ZipFile(file.with_suffix(".npz")) as archive:
            notes = (
                np.lib.format.read_array(archive.open(f"{key}.npy")) for key in ("scan", "scan_stamp", "checksums")
            )
            earlier = _EarlierFit(*map(str, notes))
        if file.suffix == ".npz":
            return earlier
        with file.open("rb") as content:
            return earlier if hashlib.file_digest(content, "sha256").hexdigest() in earlier.checksums else None
    except (OSError, KeyError, ValueError, zipfile.BadZipFile):
        return None


def _resolved(path: Path) -> Path:
    # Unlike `Path.resolve`, this does not raise on a loop of links.
    return Path(os.path.realpath(path))
