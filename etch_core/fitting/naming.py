"""Which files are scans and which are ours, and what a fit's files are called. A location is a path or a URL.

A file is replaced only if it is an earlier fit of the same scan, as we wrote it. Otherwise the new fit takes another
name.
"""

import hashlib
import os
import zipfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import chain, count

from etch_core.datasets.tree import Tree
from etch_core.locations import filesystem
from etch_core.scans.npy import Npz
from etch_core.scans.reading import SCAN_SUFFIXES
from etch_core.store.outages import is_outage

TABLE = "fits.parquet"
SUFFIXES = (".npz", ".ply", ".png")
FRAME_LIST = ".frames.json"
"""Added to an export's name, for the file that lists its frames."""


@dataclass(frozen=True)
class EarlierFit:
    scan: str
    scan_stamp: str
    checksums: str


def scans_in(tree: Tree, is_scan: Mapping[str, bool] | None = None) -> dict[str, str]:
    """The stamps of a folder's scans, by location, without our fits and exports. `is_scan` spares opening files."""
    files = {tree.locate(path): stamp for path, stamp in tree.files("", (*SCAN_SUFFIXES, FRAME_LIST)).items()}

    def is_ours(file: str) -> bool:
        if is_scan and file in is_scan:
            return not is_scan[file]
        is_export = file.endswith(FRAME_LIST) or file + FRAME_LIST in files
        return is_export or (f"{file.rpartition('.')[0]}.npz" in files and fit_of(file) is not None)

    return {file: stamp for file, stamp in files.items() if not is_ours(file)}


def choose_stems(places: Mapping[str, str], taken: Iterable[str] = (), inputs: Iterable[str] = ()) -> dict[str, str]:
    """For each scan, its outputs' location less their suffix. Its place is where the scan would lie among them.

    Names are compared without case, as some file systems do.
    """
    used, originals, listing = set(map(str.casefold, taken)), set(map(os.path.realpath, inputs)), cache(_names_in)

    def is_free(file: str, scan: str) -> bool:
        folder, _, name = file.rpartition("/")
        alike = listing(folder).get(name.casefold(), [])
        if originals and os.path.realpath(file) in originals:
            return False
        return not alike or (name in alike and (earlier := fit_of(file)) is not None and earlier.scan == as_text(scan))

    stems = {}
    for scan, place in places.items():
        base, suffix = os.path.splitext(place)  # noqa: PTH122  (a Path would fold the slashes of a URL)
        for stem in chain([base, f"{base}_{suffix[1:]}"], (f"{base}_{number}" for number in count(2))):
            if stem.casefold() not in used and all(is_free(stem + suffix, scan) for suffix in SUFFIXES):
                used.add(stem.casefold())
                stems[scan] = stem
                break
    return stems


def fit_of(file: str) -> EarlierFit | None:
    """The fit that a file is an untouched part of, if any."""
    parameters = f"{file.rpartition('.')[0]}.npz"
    try:
        with filesystem(file).open(parameters) as opened:
            earlier = EarlierFit(*map(str, map(Npz(opened).read, ("scan", "scan_stamp", "checksums"))))
        if file == parameters:
            return earlier
        with filesystem(file).open(file) as content:
            return earlier if hashlib.file_digest(content, "sha256").hexdigest() in earlier.checksums else None
    except (OSError, KeyError, ValueError, zipfile.BadZipFile) as error:
        if is_outage(error):
            raise
        return None


def as_text(name: os.PathLike[str] | str) -> str:
    """File names need not be valid Unicode, and Parquet's strings must be."""
    return str(name).encode(errors="backslashreplace").decode()


def _names_in(folder: str) -> dict[str, list[str]]:
    """By their case-folded form. Hidden ones too, since a scan that is named outright may be hidden."""
    names: dict[str, list[str]] = {}
    with suppress(FileNotFoundError, NotADirectoryError):
        for path in filesystem(folder).ls(f"{folder}/", detail=False):
            name = path.rstrip("/").rpartition("/")[2]
            names.setdefault(name.casefold(), []).append(name)
    return names
