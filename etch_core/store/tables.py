"""Parquet files in a store."""

import io
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from etch_core.store.files import Store
from etch_core.store.records import StoredFile


def to_parquet(table: pa.Table) -> bytes:
    file = io.BytesIO()
    pq.write_table(table, file, compression="zstd", use_dictionary=False, write_page_checksum=True)
    return file.getvalue()


def from_parquet(data: bytes) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True).read()


def read_table(store: Store, file: StoredFile) -> pa.Table:
    return from_parquet(store.read_checked(file))


def read_columns(store: Store, path: str, columns: Sequence[str]) -> pa.Table:
    """Fetches only those columns."""
    with store.open_file(path) as file:
        return pq.ParquetFile(file, page_checksum_verification=True).read(columns, use_threads=False)


def read_frame(store: Store, path: str, frame_id: str) -> pa.Table:
    """Fetches only the row group that holds the frame."""
    with store.open_file(path) as file:
        parquet = pq.ParquetFile(file, page_checksum_verification=True)
        for group in range(parquet.num_row_groups):
            if frame_id in (frame_ids := parquet.read_row_group(group, ["frame_id"])["frame_id"].to_pylist()):
                return parquet.read_row_group(group).slice(frame_ids.index(frame_id), 1)
    raise KeyError(frame_id)


def read_shard_columns(store: Store, file: StoredFile, columns: Sequence[str]) -> pa.Table:
    try:
        return read_columns(store, file.path, columns)
    except (OSError, pa.ArrowException):
        store.read_checked(file)  # Names the cause, if the file is missing or damaged.
        raise
