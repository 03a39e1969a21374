"""Turns a folder of fits into one file for each take, with a list of its frames beside it."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count
from typing import Literal

import numpy as np

from etch_core.body.files import load_body_model
from etch_core.body.model import open_body
from etch_core.datasets.tree import Tree
from etch_core.errors import InputError
from etch_core.exports.glb import glb_bytes
from etch_core.exports.parameters import amass_bytes, smpl_bytes
from etch_core.exports.takes import SavedTake, read_takes
from etch_core.exports.tightness import tightness_bytes
from etch_core.fitting.naming import FRAME_LIST
from etch_core.locations import remove, write_whole
from etch_core.store.files import absolute_url

Format = Literal["glb", "smpl", "amass", "tightness"]
_SUFFIXES = {"glb": ".glb", "smpl": ".smpl", "amass": ".npz", "tightness": ".parquet"}
_FPS_RANGE = (0.001, 10_000)


@dataclass(frozen=True)
class Export:
    file: str | None
    """None if no frame has a fit."""
    frames: int
    unfitted: tuple[str, ...]
    """A line for each time slot that has no fit."""
    notes: tuple[str, ...] = ()


def convert_fits(
    fits: str, format: Format, *, fps: float = 30.0, out: str | None = None, body_model: str | None = None
) -> Iterator[Export]:
    """Takes folders or URLs, and writes as it is iterated. Only the tightness field needs `body_model`."""
    if not _FPS_RANGE[0] <= fps <= _FPS_RANGE[1]:
        raise InputError(f"--fps is {fps:g}. Give the frames a second, from {_FPS_RANGE[0]} to {_FPS_RANGE[1]:,}.")
    folder = Tree(absolute_url(fits).rstrip("/"))
    takes = read_takes(folder)
    exports = Tree(absolute_url(out).rstrip("/") if out else folder.locate("exports"))
    names = _names([take for take in takes if take.fits])
    for take in takes:
        unfitted = tuple(
            f"Frame {slot}: {row.message if row else 'its number is skipped.'}"
            for slot, row in enumerate(take.rows)
            if not (row and row.output)
        )
        if not take.fits:
            yield Export(None, len(take.rows), unfitted)
            continue
        if format == "tightness":
            # A folder may hold fits of the open body beside those of the user's model.
            is_open = take.fits[0].body_model_hash == open_body().digest
            data = tightness_bytes(take, fps, load_body_model(None if is_open else body_model, take.fits[0].gender))
        else:
            data = {"glb": glb_bytes, "smpl": smpl_bytes, "amass": amass_bytes}[format](take, fps)
        path, notes = next(names) + _SUFFIXES[format], tuple(_notes(take, format))
        _replace(exports, path, data, _frame_list(take, format, fps, notes, data))
        yield Export(exports.locate(path), len(take.rows), unfitted, notes)


def _names(takes: Sequence[SavedTake]) -> Iterator[str]:
    """A take is called as its folder, and a single scan as its fit."""

    def place(take: SavedTake) -> str:
        first = take.fits[0]
        if len(take.rows) == 1:
            return first.stem
        levels_down = first.row.scan.removeprefix(take.folder).count("/")
        return "/".join(first.stem.split("/")[:-levels_down]) or take.folder.rpartition("/")[2] or "take"

    sharing, used = Counter(map(place, takes)), set()
    for take in takes:
        base = f"{place(take)}_{take.title}" if take.title and sharing[place(take)] > 1 else place(take)
        name = next(name for name in chain([base], (f"{base}_{n}" for n in count(2))) if name.casefold() not in used)
        used.add(name.casefold())
        yield name


def _notes(take: SavedTake, format: Format) -> Iterator[str]:
    if format in ("smpl", "amass"):
        if take.fits[0].model_type == "open":
            yield "It holds the pose only: the open body's shape is not SMPL's. For that, fit with --body-model."
        elif any(not np.array_equal(fit.parameters.betas, take.betas) for fit in take.fits):
            yield "Its frames were fitted one by one, so the shape is their median. `etch fit --sequence` fits one."
    if format != "tightness" and any(fit.row.units == "estimated" for fit in take.fits):
        yield "Its scale was estimated, so its metres are those of a person of ordinary stature."
    if format != "tightness" and take.origin_m.any():
        yield f"It lies far from the origin, so {take.origin_m.tolist()} m was subtracted."


def _frame_list(take: SavedTake, format: Format, fps: float, notes: Sequence[str], data: bytes) -> bytes:
    first = take.fits[0]
    facts = {
        "sha256": hashlib.sha256(data).hexdigest(),
        "fps": fps,
        "model_type": first.model_type,
        "body_model_hash": first.body_model_hash,
        "notes": notes,
        "failed": sorted(set(range(len(take.rows))) - set(take.slots)),
        "frames": [
            {"scan": row.scan, "status": row.status, "message": row.message} if row else {"status": "missing"}
            for row in take.rows
        ],
    }
    if format != "tightness":
        facts |= {"scale": float(np.median(take.scales)), "origin_m": take.origin_m.tolist()}
        if len(set(take.scales)) > 1:
            facts["scale_by_slot"] = dict(zip(take.slots, take.scales.tolist(), strict=True))
    return json.dumps(facts, indent=1).encode()


def _replace(exports: Tree, path: str, data: bytes, frame_list: bytes) -> None:
    """The list goes first, since it is how a later run knows the export as ours, and not as a scan."""
    if exports.has(path):
        checksum = hashlib.sha256(exports.read(path)).hexdigest().encode()
        if not (exports.has(path + FRAME_LIST) and checksum in exports.read(path + FRAME_LIST)):
            raise InputError(
                f"{exports.locate(path)} is not as `etch convert` wrote it. Move it, or give another --out."
            )
        before, now = (
            {frame.get("scan") for frame in json.loads(text)["frames"]} - {None}
            for text in (exports.read(path + FRAME_LIST), frame_list)
        )
        if before.isdisjoint(now):
            raise InputError(f"{exports.locate(path)} holds another take. Move it, or give another --out.")
        remove(exports.locate(path))
    write_whole(exports.locate(path + FRAME_LIST), frame_list)
    write_whole(exports.locate(path), data)
