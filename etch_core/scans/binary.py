"""Reading what a header promises, without trusting it."""

import io
import os
from collections.abc import Iterator
from typing import IO

import numpy as np

from etch_core.scans.geometry import cut_off

BLOCK_BYTES = 1 << 20


def bytes_left(file: IO[bytes]) -> int:
    here = file.tell()
    end = file.seek(0, os.SEEK_END)
    file.seek(here)
    return end - here


def require_bytes(file: IO[bytes], count: int) -> None:
    if count > (left := bytes_left(file)):
        raise cut_off(f"its header promises {count - left:,} more bytes than it has")


def read_exactly(file: IO[bytes], count: int) -> bytes:
    require_bytes(file, count)
    return file.read(count)


def record_blocks(file: IO[bytes], record: np.dtype, count: int) -> Iterator[np.ndarray]:
    require_bytes(file, count * record.itemsize)
    step = BLOCK_BYTES // record.itemsize + 1
    for start in range(0, count, step):
        yield np.frombuffer(file.read(min(step, count - start) * record.itemsize), record)


def header_lines(file: IO[bytes]) -> Iterator[list[str]]:
    """The lower-case words of each line, without comments. The caller stops at the header's last line."""
    # The files of fsspec cannot limit the length of a line.
    start = io.BytesIO(file.read(BLOCK_BYTES))
    for line in start:
        if line.count(b"\r", 0, 200) > 2:
            raise ValueError("its lines end in carriage returns alone")
        if line.endswith(b"\n") and (words := line.decode("utf-8-sig", "replace").partition("#")[0].lower().split()):
            file.seek(start.tell())
            yield words
    if start.tell() < BLOCK_BYTES:
        raise cut_off("it ends within its header")
    raise ValueError("its header does not end")
