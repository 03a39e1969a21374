"""The folder that `etch fit` writes: a mesh, parameters and a picture for each scan, and one table.

A file there is replaced only if it is an earlier fit of the same scan. Otherwise the new fit takes another name.
"""

import io
import os
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from etch_core.body.skeleton import BODY_JOINTS, HAND_JOINTS
from etch_core.errors import InputError
from etch_core.fitting.scan import ScanFit
from etch_core.fitting.trust import Status
from etch_core.mesh import Mesh
from etch_core.reports.picture import picture_png
from etch_core.scans.reading import SCAN_SUFFIXES
from etch_core.scans.writing import ply_bytes

TABLE = "fits.parquet"
_SUFFIXES = (".npz", ".ply", ".png")
_MAX_PICTURED_FACES = 2_000_000
_SCHEMA = pa.schema(
    {
        "scan": pa.string(),
        "status": pa.string(),
        "message": pa.string(),
        "expected_error_cm": pa.float64(),
        "units": pa.string(),
        "output": pa.string(),
    }
)


@dataclass(frozen=True)
class Job:
    scan: Path
    stem: Path
    """The outputs' path, less their suffix."""

    def output(self, suffix: str) -> Path:
        return self.stem.with_name(self.stem.name + suffix)


@dataclass(frozen=True)
class FitRow:
    scan: str
    status: Status
    message: str
    expected_error_cm: float | None = None
    units: str | None = None
    output: str | None = None


def plan_jobs(inputs: Sequence[Path], out: Path) -> list[Job]:
    """A folder gives its scans at any depth, and their fits keep their place below it."""
    found: dict[Path, tuple[Path, Path]] = {}
    for given in inputs:
        if not given.is_dir():
            found.setdefault(_identity(given), (given, Path()))
            continue
        scans = sorted(_scans_below(given))
        if not scans:
            raise InputError(f"{given} holds no scans. They end in {', '.join(SCAN_SUFFIXES)}.")
        for scan in scans:
            found.setdefault(_identity(scan), (scan, scan.parent.relative_to(given)))
    # Compared without case, as some file systems do.
    taken: set[str] = set()
    jobs = []
    for identity, (scan, below) in found.items():
        for name in _names(scan):
            job = Job(scan, out / below / name)
            files = [job.output(suffix) for suffix in _SUFFIXES]
            free = _scan_of(files[0]) == _text(identity) or not any(os.path.lexists(file) for file in files)
            if free and str(job.stem).casefold() not in taken and not any(_identity(file) in found for file in files):
                taken.add(str(job.stem).casefold())
                jobs.append(job)
                break
    return jobs


def write_fit(job: Job, scan: Mesh, fit: ScanFit) -> FitRow:
    shown = scan if 0 < len(scan.faces) <= _MAX_PICTURED_FACES else Mesh(fit.points, scan.faces[:0])
    scan_m, body_m = (Mesh(mesh.vertices / fit.scale, mesh.faces) for mesh in (shown, fit.mesh))
    picture = picture_png(scan_m, body_m, fit.joints / fit.scale)
    # The parameters go first, since they mark the other two as ours.
    for suffix, data in zip(_SUFFIXES, (_parameters_npz(job, fit), ply_bytes(fit.mesh), picture), strict=True):
        _write_whole(job.output(suffix), data)
    return FitRow(_text(job.scan), fit.status, fit.message, fit.expected_error_cm, fit.units, _text(job.output(".ply")))


def write_failure(job: Job, message: str) -> FitRow:
    """Removes an earlier fit of this scan, which would pass for the fit of what the file now holds."""
    for suffix in reversed(_SUFFIXES) if job.scan.exists() else ():
        job.output(suffix).unlink(missing_ok=True)
    return FitRow(_text(job.scan), "failed", _text(message))


def read_table(out: Path) -> list[FitRow]:
    path = out / TABLE
    try:
        return [FitRow(**cells) for cells in pq.ParquetFile(path).read().to_pylist()] if path.exists() else []
    except (pa.ArrowException, TypeError) as error:
        raise InputError(f"{path} was not written by `etch fit`. Move it, or choose another --out.") from error


def write_table(out: Path, rows: Sequence[FitRow]) -> None:
    """Keeps the rows of other scans that were fitted into this folder before, since their files are still there."""
    replaced = {_identity(Path(row.scan)) for row in rows}
    kept = [row for row in read_table(out) if row.output and _identity(Path(row.scan)) not in replaced]
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist([asdict(row) for row in (*kept, *rows)], _SCHEMA), file)
    _write_whole(out / TABLE, file.getvalue())


def _parameters_npz(job: Job, fit: ScanFit) -> bytes:
    """Under the names, and with the widths, that the model classes of `smplx` take."""
    model, pose = fit.body_model, fit.parameters.pose
    poses = {"global_orient": pose[0], "body_pose": pose[1 : BODY_JOINTS if model.has_hands else None].ravel()}
    if model.has_hands:
        poses["left_hand_pose"], poses["right_hand_pose"] = pose[-2 * HAND_JOINTS :].reshape(2, -1)
    file = io.BytesIO()
    np.savez(
        file,
        allow_pickle=False,
        joints=fit.joints,
        betas=fit.parameters.betas,
        transl=fit.parameters.transl,
        scale=fit.scale,
        gender=model.gender,
        model_type=model.model_type,
        body_model_hash=model.digest,
        scan=_text(_identity(job.scan)),
        **poses,
    )
    return file.getvalue()


def _scans_below(folder: Path) -> Iterator[Path]:
    """Skips hidden files, and earlier fits."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for path in (Path(parent, name) for name in names if not name.startswith(".")):
            is_fit = path.suffix in _SUFFIXES and _scan_of(path.with_suffix(".npz")) is not None
            if path.suffix.lower() in SCAN_SUFFIXES and not is_fit:
                yield path


def _scan_of(parameters: Path) -> str | None:
    """The scan that a file of ours was fitted to, and None for any other file."""
    try:
        with zipfile.ZipFile(parameters) as archive:
            archive.getinfo("body_model_hash.npy")
            return str(np.load(io.BytesIO(archive.read("scan.npy"))))
    except (OSError, KeyError, ValueError, zipfile.BadZipFile):
        return None


def _names(scan: Path) -> Iterator[str]:
    yield scan.stem
    yield f"{scan.stem}_{scan.suffix[1:]}"
    yield from (f"{scan.stem}_{number}" for number in count(2))


def _identity(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _text(name: Path | str) -> str:
    """File names need not be valid Unicode, and Parquet's strings must be."""
    return str(name).encode(errors="backslashreplace").decode()


def _write_whole(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.getpid()}.part")
    partial.write_bytes(data)
    partial.replace(path)
