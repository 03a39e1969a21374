"""The sources that read files, by the names that the command line knows them by."""

from typing import Literal

from etch_core.datasets.cape import CapeSource
from etch_core.datasets.dress4d import Dress4DSource
from etch_core.datasets.etch_layout import EtchSource
from etch_core.datasets.folder import FolderSource
from etch_core.datasets.source import Source
from etch_core.errors import InputError
from etch_core.scans.units import METRES_PER_UNIT, Units
from etch_core.store.files import absolute_url

SourceKind = Literal["cape", "4d-dress", "etch", "folder"]


def open_source(
    kind: SourceKind,
    url: str,
    *,
    body_model: str | None = None,
    bodies: str | None = None,
    table: str | None = None,
    units: Units = "m",
    all_frames: bool = False,
) -> Source:
    """Touches no file. `all_frames` drops the paper's strides."""
    url = absolute_url(url).rstrip("/")
    body_model, bodies, table = (
        absolute_url(path).rstrip("/") if path else None for path in (body_model, bodies, table)
    )
    if units not in METRES_PER_UNIT:
        raise InputError(f"The unit {units!r} is not one of {', '.join(METRES_PER_UNIT)}.")
    if kind != "folder" and (bodies or table or units != "m"):
        raise InputError(f"--bodies, --table and --units are for a folder source. A {kind} source has its own.")
    match kind:
        case "folder":
            return FolderSource(url, body_model, bodies, table, units)
        case "cape":
            return CapeSource(url, body_model, all_frames)
        case "4d-dress":
            return Dress4DSource(url, body_model, all_frames)
        case "etch":
            return EtchSource(url, all_frames)
