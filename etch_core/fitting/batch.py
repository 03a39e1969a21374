"""Keeps a folder or bucket of fits up to date with one of scans. The files are those that `etch fit` writes.

Each scan has a receipt, hidden in the output folder, which claims its output name and holds the key of its fit.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from pydantic import BaseModel, ConfigDict, ValidationError

from etch_core.body.files import load_body_model
from etch_core.body.model import Gender
from etch_core.datasets.settings import Location
from etch_core.datasets.tree import Tree
from etch_core.errors import InputError
from etch_core.fitting import outputs
from etch_core.fitting.naming import SUFFIXES, TABLE, as_text, choose_stems, scans_in
from etch_core.fitting.outputs import FitRow
from etch_core.fitting.scan import network_for
from etch_core.fitting.sequence import solve_takes
from etch_core.fitting.steps import Failure, Fitter, Result, Solved, Spread, attempt
from etch_core.fitting.takes import group_takes, natural_order
from etch_core.isolation import caller
from etch_core.locations import filesystem, write_whole
from etch_core.mesh import Mesh
from etch_core.provenance import code_version, content_key
from etch_core.scans.reading import SCAN_SUFFIXES
from etch_core.scans.units import UnitsOption
from etch_core.store.bodies import load_body, store_body
from etch_core.store.files import Store
from etch_core.store.models import pin_weights
from etch_core.store.records import StoredBody, StoredFile
from etch_core.store.references import SHIPPED

_RECEIPTS = ".etch"


class FitSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    model: str = SHIPPED
    """The weights: name (its promoted version), name@version or shipped."""
    units: UnitsOption = "auto"
    """The scans' unit. With auto, each scan's own is found."""
    body_model: Location | None = None
    """Your SMPL, SMPL-H or SMPL-X. By default, the open body."""
    gender: Gender | None = None
    """Which of the body model's genders to fit. By default the neutral one, or else the only one."""
    sequence: bool = False
    """The scans of a folder are the frames of one person: fit them with one shape and a smooth motion."""


DEFAULT_FIT = FitSettings()


class Receipt(BaseModel):
    scan: str
    stamp: str
    stem: str
    """The outputs' path below the folder, less their suffix."""
    key: str
    row: FitRow | None = None
    """None until every file is written."""
    sizes: dict[str, int] = {}
    """Of the files written, by suffix."""

    def owns_its_name(self, present: Mapping[str, str]) -> bool:
        """Not if the scan failed, and not if someone has since saved another file over one of the fit's."""
        stamps = ((present.get(self.stem + suffix), size) for suffix, size in self.sizes.items())
        untouched = all(stamp is None or stamp.startswith(f"{size}:") for stamp, size in stamps)
        return self.row is None or (self.row.output is not None and untouched)


@dataclass(frozen=True)
class Batch:
    scans: Tree
    out: Tree
    weights: StoredFile
    body: StoredBody
    units: str
    sequence: bool


Job = tuple[Receipt, Solved | Failure | None]
"""A scan to write the fit of, and what its take says of it."""


def plan_batch(store: Store, scans: str, out: str, settings: FitSettings) -> tuple[Batch, list[Receipt], Set[str]]:
    """Also returns the scans whose fit is missing or stale, and all the scans. A take is fitted whole or not at all."""
    weights = pin_weights(store, settings.model).file
    network_for(store.read_checked(weights))  # Damaged weights would otherwise be blamed on each scan.
    body = store_body(store, load_body_model(settings.body_model, settings.gender))
    batch = Batch(Tree(scans.rstrip("/")), Tree(out.rstrip("/")), weights, body, settings.units, settings.sequence)
    batch.scans.require_mounted()
    receipts = {receipt.scan: receipt for receipt in _read_receipts(batch.out)}
    if not (receipts or batch.out.names(_RECEIPTS)) and batch.out.has(TABLE):
        raise InputError(f"{batch.out.locate(TABLE)} was not written by this flow. Choose another folder.")
    present = batch.out.files("", SUFFIXES)
    stems = {scan: receipt.stem for scan, receipt in receipts.items() if receipt.owns_its_name(present)}
    ours = {batch.out.locate(stem + suffix): False for stem in stems.values() for suffix in SUFFIXES}
    if not (stamps := scans_in(batch.scans, dict.fromkeys(stems, True) | ours)):
        raise InputError(f"{scans} holds no scans. They end in {', '.join(SCAN_SUFFIXES)}.")
    if invalid := next((scan for scan in stamps if as_text(scan) != scan), None):
        raise InputError(f"The name {invalid!r} is not valid Unicode, so it cannot be stored. Rename it.")

    def is_current(scan: str, key: str) -> bool:
        if not ((receipt := receipts.get(scan)) and receipt.key == key and receipt.row):
            return False
        return not receipt.row.output or (scan in stems and all(receipt.stem + end in present for end in SUFFIXES))

    keys: dict[str, str] = {}
    shared = weights.sha256, body.path, settings.units, settings.sequence, batch.out.url, code_version()
    alone = ((scan,) for scan in sorted(stamps, key=natural_order))
    for together in (take.scans for take in group_takes(stamps)) if settings.sequence else alone:
        key = content_key([(scan, stamps[scan]) for scan in together], *shared)
        if not all(is_current(scan, key) for scan in together):
            keys |= dict.fromkeys(together, key)
    places = {scan: batch.out.locate(batch.scans.path_of(scan)) for scan in keys if scan not in stems}
    chosen = choose_stems(places, taken=map(batch.out.locate, stems.values()))
    stems |= {scan: batch.out.path_of(stem) for scan, stem in chosen.items()}
    todo = [Receipt(scan=scan, stamp=stamps[scan], stem=stems[scan], key=key) for scan, key in keys.items()]
    return batch, todo, stamps.keys()


def job_waves(batch: Batch, todo: Sequence[Receipt], found: Set[str], spread: Spread) -> Iterator[list[Job]]:
    """Single scans come all at once, and takes a few at a time, as they are solved."""
    if not batch.sequence:
        yield [(claim, None) for claim in todo]
        return
    claims = {claim.scan: claim for claim in todo}
    for solved in solve_takes([take for take in group_takes(found) if take.scans[0] in claims], batch.units, spread):
        yield [(claims[scan], frame) for scan, frame in solved.items()]


def run_steps(
    store: Store,
    batch: Batch,
    steps: Sequence[Callable[[Fitter], Result]],
    on_steps: Callable[[int], None],
    isolated: bool = False,
) -> Iterator[Result | Failure]:
    read, weights = partial(_read_scan, batch.scans), store.read_checked(batch.weights)
    fitter = Fitter(read, partial(load_body, store, batch.body), weights, batch.units)
    with caller(isolated) as call:
        for step in steps:
            yield attempt(partial(call, partial(fitter.take, step)))
            on_steps(1)


def fit_scans(
    store: Store, batch: Batch, jobs: Sequence[Job], on_scans: Callable[[int], None], isolated: bool = False
) -> list[FitRow]:
    rows, steps = [], [partial(_fit, batch.out, *job) for job in jobs]
    for (claim, _), result in zip(jobs, run_steps(store, batch, steps, on_scans, isolated), strict=True):
        if isinstance(result, Failure):
            result = FitRow(claim.scan, "failed", as_text(result.message)), {}
        (row, files), receipt = result, batch.out.locate(f"{_RECEIPTS}/{content_key(claim.scan)}.json")
        write_whole(receipt, claim.model_dump_json().encode())
        # Also if there are none: an earlier fit must not pass for that of a file which now fails.
        outputs.replace_files(batch.out.locate(claim.stem), files)
        sizes = {suffix: len(data) for suffix, data in files.items()}
        write_whole(receipt, claim.model_copy(update={"row": row, "sizes": sizes}).model_dump_json().encode())
        rows.append(row)
    return rows


def write_table(batch: Batch, found: Set[str]) -> str:
    """The fits of scans that have been taken away stay, with their rows."""
    rows = [r.row for r in _read_receipts(batch.out) if r.row and (r.row.output or r.scan in found)]
    outputs.write_table(batch.out.url, sorted(rows, key=lambda row: natural_order(row.scan)))
    return batch.out.locate(TABLE)


def _read_scan(scans: Tree, scan: str) -> Mesh:
    return scans.scan(scans.path_of(scan))


def _fit(out: Tree, claim: Receipt, solved: Solved | Failure | None, fitter: Fitter) -> tuple[FitRow, dict[str, bytes]]:
    scan, fit = fitter.fit(claim.scan, solved)
    row = outputs.fit_row(claim.scan, out.locate(f"{claim.stem}.ply"), fit)
    return row, outputs.fit_files(claim.scan, scan, fit, claim.stamp)


def _read_receipts(out: Tree) -> list[Receipt]:
    paths = [out.locate(f"{_RECEIPTS}/{name}") for name in out.files(_RECEIPTS, (".json",))]
    # Unlike `cat`, this takes no path for a pattern, and it also fetches from S3 concurrently.
    contents = filesystem(out.url).cat_ranges(paths, None, None) if paths else []
    receipts = []
    for content in contents:
        if isinstance(content, Exception):
            raise content
        # The scan of a damaged receipt is fitted again, which replaces it.
        with suppress(ValidationError):
            receipts.append(Receipt.model_validate_json(content))
    return receipts
