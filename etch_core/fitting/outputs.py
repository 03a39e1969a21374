"""What is written for each scan, a mesh, parameters and a picture, and the table of them all."""

import hashlib
import io
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from etch_core.body.skeleton import BODY_JOINTS, HAND_JOINTS
from etch_core.datasets.tree import Tree
from etch_core.errors import InputError
from etch_core.fitting.naming import SUFFIXES, TABLE
from etch_core.fitting.scan import ScanFit
from etch_core.fitting.trust import Status
from etch_core.locations import remove, whole_file, write_whole
from etch_core.mesh import Mesh
from etch_core.reports.picture import picture_png
from etch_core.scans.writing import ply_bytes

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
class FitRow:
    scan: str
    status: Status
    message: str
    expected_error_cm: float | None = None
    units: str | None = None
    output: str | None = None


def fit_files(origin: str, scan: Mesh, fit: ScanFit, stamp: str = "") -> dict[str, bytes]:
    """By suffix. The parameters go first, since they name the scan and hold the checksums of the other two."""
    shown = scan if 0 < len(scan.faces) <= _MAX_PICTURED_FACES else Mesh(fit.points, scan.faces[:0])
    scan_m, body_m = (Mesh(mesh.vertices / fit.scale, mesh.faces) for mesh in (shown, fit.mesh))
    others = [ply_bytes(fit.mesh), picture_png(scan_m, body_m, fit.joints / fit.scale)]
    checksums = [hashlib.sha256(data).hexdigest() for data in others]
    parameters = _parameters_npz(fit, {"scan": origin, "scan_stamp": stamp, "checksums": " ".join(checksums)})
    return dict(zip(SUFFIXES, (parameters, *others), strict=True))


def fit_row(scan: str, output: str, fit: ScanFit) -> FitRow:
    return FitRow(scan, fit.status, fit.message, fit.expected_error_cm, fit.units, output)


def replace_files(stem: str, files: Mapping[str, bytes]) -> None:
    """The earlier fit goes first, so that no interruption leaves a mesh that its parameters do not vouch for."""
    with ExitStack() as drafts:
        for suffix, data in reversed(list(files.items())):
            if "://" in stem:
                drafts.callback(write_whole, stem + suffix, data)
            else:
                # Written before anything is removed, so that a full disk loses nothing.
                (file := drafts.enter_context(whole_file(Path(stem + suffix)))).write(data)
                file.flush()
        for suffix in reversed(SUFFIXES):
            remove(stem + suffix)


def read_table(folder: str) -> list[FitRow]:
    tree = Tree(folder)
    try:
        table = pq.ParquetFile(io.BytesIO(tree.read(TABLE))).read().to_pylist() if tree.has(TABLE) else []
        return [FitRow(**cells) for cells in table]
    except (pa.ArrowException, TypeError) as error:
        raise InputError(
            f"{tree.locate(TABLE)} was not written by `etch fit`. Move it, or choose another folder."
        ) from error


def write_table(folder: str, rows: Sequence[FitRow]) -> None:
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist([asdict(row) for row in rows], _SCHEMA), file)
    write_whole(f"{folder}/{TABLE}", file.getvalue())


def _parameters_npz(fit: ScanFit, notes: dict[str, str]) -> bytes:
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
        **notes,
        **poses,
    )
    return file.getvalue()
