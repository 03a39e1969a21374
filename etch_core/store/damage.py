"""Turns a library's complaint about a stored file into an error that names the file."""

import errno
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from zipfile import BadZipFile

import pyarrow as pa

from etch_core.errors import InputError
from etch_core.store.files import Store

REDO = "Delete it and run again, which makes it anew."


@contextmanager
def naming_damage(store: Store, path: str, advice: str = "Restore it from a backup.") -> Iterator[None]:
    try:
        yield
    except (InputError, PermissionError, TimeoutError, ConnectionError):
        # S3's refusals, such as an expired token, have no error number either.
        raise
    except (OSError, KeyError, ValueError, EOFError, BadZipFile, zlib.error, pa.ArrowException) as error:
        # Arrow's complaints about a file's content have no number. Any other is about the storage.
        if getattr(error, "errno", None) not in (None, errno.ENOENT):
            raise
        cause = "missing" if isinstance(error, FileNotFoundError) else "damaged"
        raise InputError(f"{store.locate(path)} is {cause}. {advice}") from error
