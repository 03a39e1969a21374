"""Scans from files or arrays: float64 vertices in the file's own units, frame and order, with nothing merged."""

import io
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import IO

import numpy as np
from numpy.typing import ArrayLike

from etch_core.errors import InputError
from etch_core.mesh import Mesh
from etch_core.scans.binary import bytes_left
from etch_core.scans.formats import arrays, glb, obj, off, pcd, ply, stl, xyz
from etch_core.scans.geometry import finite_rows

_READERS: dict[str, Callable[[IO[bytes]], Mesh]] = {
    ".ply": ply.read,
    ".obj": obj.read,
    ".glb": glb.read,
    ".stl": stl.read,
    ".off": off.read,
    ".pcd": pcd.read,
    ".xyz": xyz.read,
    ".npy": arrays.read_npy,
    ".npz": arrays.read_npz,
}
SCAN_SUFFIXES = tuple(_READERS)
MAX_FILE_BYTES = 8 * 10**9
# What parsing raises when a header or a structure is not as its format says.
MALFORMED = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    EOFError,
    RuntimeError,
    SyntaxError,
    tokenize.TokenError,
    struct.error,
    zipfile.BadZipFile,
    zlib.error,
)


def read_scan(path: Path) -> Mesh:
    try:
        with path.open("rb") as file:
            return parse_scan(file, str(path))
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}. Check the path and its permissions.") from error


def parse_scan(data: bytes | IO[bytes], name: str) -> Mesh:
    """The name's suffix gives the format. An open file must be seekable and at its start. No other file is opened."""
    suffix = PurePath(name).suffix.lower()
    if suffix not in _READERS:
        raise InputError(f"{name}: not a scan format that can be read. Use one of {', '.join(SCAN_SUFFIXES)}.")
    file = io.BytesIO(data) if isinstance(data, bytes) else data
    if not (size := bytes_left(file)):
        raise InputError(f"{name}: the file is empty. Copy or export it again.")
    if size > MAX_FILE_BYTES:
        raise InputError(f"{name}: it has {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}. Thin it out first.")
    try:
        return _checked(_READERS[suffix](file))
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    except MALFORMED as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{name}: not a valid {suffix[1:].upper()} file: {cause}. Export it again.") from error


def scan_from_arrays(vertices: ArrayLike, faces: ArrayLike | None = None, name: str = "the points") -> Mesh:
    """Takes the shapes that an NPY file may have, and checks them as it would a file."""
    try:
        return _checked(arrays.to_mesh(np.asarray(vertices), None if faces is None else np.asarray(faces)))
    except ValueError as error:
        raise InputError(f"{name}: {error}") from error


def _checked(scan: Mesh) -> Mesh:
    total = len(scan.vertices)
    if total == 0:
        raise InputError("it is empty: it holds no points. Export it again.")
    if scan.has_faces and not 0 <= scan.faces.min() <= scan.faces.max() < total:
        raise InputError(f"a face names a vertex outside its {total:,}, so it is damaged or cut off. Export it again.")
    finite = finite_rows(scan.vertices)
    bad = total - np.count_nonzero(finite)
    if bad and (scan.has_faces or bad > total / 2):
        raise InputError(
            f"{bad:,} of its {total:,} points are not finite (NaN or infinite). Remove them, or export it again."
        )
    if not scan.has_faces:
        # Depth cameras write the pixels that they could not measure as the origin.
        at_origin = np.flatnonzero(scan.vertices[:, 2] == 0)
        at_origin = at_origin[~scan.vertices[at_origin].any(axis=1)]
        finite[at_origin] = not 1 < len(at_origin) < total - bad
    return scan if finite.all() else Mesh(scan.vertices[finite], scan.faces)
