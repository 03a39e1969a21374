"""Files by their location, which is an absolute path or a URL. What is written appears whole or not at all."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import fsspec

from etch_core.errors import InputError


def filesystem(location: str) -> fsspec.AbstractFileSystem:
    # Not `url_to_fs`, which would take a "::" in a file's name for a chain of protocols.
    protocol = location.partition("://")[0] if "://" in location else "file"
    try:
        return fsspec.filesystem(protocol, use_listings_cache=False)
    except (ValueError, ImportError) as error:
        raise InputError(f"{location}: {error}. Give a folder or an s3:// URL.") from error


@contextmanager
def whole_file(path: Path) -> Iterator[IO[bytes]]:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(location: str, data: bytes) -> None:
    if "://" in location:
        filesystem(location).pipe_file(location, data)
    else:
        with whole_file(Path(location)) as file:
            file.write(data)


def remove(location: str) -> None:
    with suppress(FileNotFoundError):
        filesystem(location).rm_file(location)
