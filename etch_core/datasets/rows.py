"""A dataset row is one frame, in metres. Arrays are stored as flat lists, so that any Parquet reader opens a shard.

Positions (`points`, `markers`, `joints`, `body_vertices`, `transl`) are relative to `origin`. That is zero unless the
frame lies so far out that single precision would blur it. A frame without a true body has null in every column of
`Truth`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from jaxtyping import Float, Int

DEFAULT_POINTS = 5000
ROW_GROUP_FRAMES = 32

_FLOATS = pa.list_(pa.float32())
SCHEMA = pa.schema(
    {
        "frame_id": pa.string(),
        "split": pa.string(),
        "subject": pa.string(),
        "sequence": pa.string(),
        "frame_index": pa.int64(),
        "fps": pa.float64(),
        "outfit": pa.string(),
        "gender": pa.string(),
        "tags": pa.list_(pa.string()),
        "source_uri": pa.string(),
        "fingerprint": pa.string(),
        "scan_hash": pa.string(),
        "origin": pa.list_(pa.float64()),
        "points": _FLOATS,
        "normal": _FLOATS,
        "tightness": _FLOATS,
        "label": pa.list_(pa.uint8()),
        "confidence": _FLOATS,
        "nearest_vertex": pa.list_(pa.int32()),
        "markers": _FLOATS,
        "joints": _FLOATS,
        "body_vertices": _FLOATS,
        "faces_hash": pa.string(),
        "betas": _FLOATS,
        "pose": _FLOATS,
        "transl": _FLOATS,
    }
)
_TRIPLES = {"points", "normal", "tightness", "markers", "joints", "body_vertices", "pose"}


@dataclass(frozen=True, eq=False)
class Truth:
    tightness: Float[np.ndarray, "points 3"]
    """Inner point = point + tightness."""
    label: Int[np.ndarray, "points"]
    confidence: Float[np.ndarray, "points"]
    nearest_vertex: Int[np.ndarray, "points"]
    markers: Float[np.ndarray, "86 3"]
    joints: Float[np.ndarray, "22 3"]
    body_vertices: Float[np.ndarray, "vertices 3"]
    faces_hash: str
    betas: Float[np.ndarray, "betas"] | None
    """Like `pose` and `transl`, null where the source has no parameters."""
    pose: Float[np.ndarray, "joints 3"] | None
    transl: Float[np.ndarray, "3"] | None


@dataclass(frozen=True, eq=False)
class Row:
    frame_id: str
    split: str
    subject: str
    sequence: str
    frame_index: int
    fps: float
    outfit: str
    gender: str
    tags: Sequence[str]
    source_uri: str
    fingerprint: str
    """A hash of everything that the row's geometry was made from."""
    scan_hash: str
    """A hash of the scan's vertices, which recognises the frame under another name."""
    origin: Float[np.ndarray, "3"]
    points: Float[np.ndarray, "points 3"]
    """In random order, so any prefix is a fair sample."""
    normal: Float[np.ndarray, "points 3"] | None
    truth: Truth | None


_TRUTH_COLUMNS = [field.name for field in fields(Truth)]


def to_table(rows: Sequence[Row]) -> pa.Table:
    def cell(row: Row, column: pa.Field) -> object:
        value = getattr(row.truth, column.name, None) if column.name in _TRUTH_COLUMNS else getattr(row, column.name)
        if isinstance(value, np.ndarray):
            return value.astype(column.type.value_type.to_pandas_dtype()).ravel()
        return value

    return pa.table([pa.array([cell(row, column) for row in rows], column.type) for column in SCHEMA], schema=SCHEMA)


def to_rows(table: pa.Table) -> Iterator[Row]:
    """The arrays are read-only views of the table."""
    for index in range(len(table)):
        cells = {name: _value(name, table[name][index]) for name in SCHEMA.names}
        truth = {name: cells.pop(name) for name in _TRUTH_COLUMNS}
        yield Row(**cells, truth=None if truth["faces_hash"] is None else Truth(**truth))


def _value(name: str, cell: pa.Scalar) -> Any:
    if not cell.is_valid or name == "tags" or not pa.types.is_list(cell.type):
        return cell.as_py()
    values = cell.values.to_numpy()
    return values.reshape(-1, 3) if name in _TRIPLES else values


def parquet_writer(file: IO[bytes], metadata: dict[str, str]) -> pq.ParquetWriter:
    """Splitting floats into byte streams makes them a third smaller than the defaults do, and faster to write."""
    return pq.ParquetWriter(
        file,
        SCHEMA.with_metadata(metadata),
        compression="zstd",
        use_dictionary=False,
        write_page_checksum=True,
        column_encoding={
            f"{column.name}.list.element": "BYTE_STREAM_SPLIT" for column in SCHEMA if column.type == _FLOATS
        },
    )
