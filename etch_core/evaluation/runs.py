"""A stored evaluation with its table of frames."""

import hashlib
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from etch_core.datasets.rows import Row
from etch_core.store.damage import naming_damage
from etch_core.store.files import Store
from etch_core.store.records import Evaluation


@dataclass(frozen=True, eq=False)
class Run:
    evaluation: Evaluation
    frames: pd.DataFrame


def read_run(store: Store, evaluation: Evaluation) -> Run:
    return Run(evaluation, read_metrics(store, evaluation).to_pandas(use_threads=False))


def read_metrics(store: Store, evaluation: Evaluation) -> pa.Table:
    """Leaves out the fitted parameters, which are most of the file."""
    with naming_damage(store, evaluation.metrics_path), store.open_file(evaluation.metrics_path) as file:
        parquet = pq.ParquetFile(file, page_checksum_verification=True, pre_buffer=True)
        columns = [name for name in parquet.schema_arrow.names if name not in ("betas", "pose", "transl")]
        table = parquet.read(columns, use_threads=False)
        # The checksums do not cover the headers, which say how many rows there are and which columns are text.
        if len(table) != evaluation.scores["all"].frames or any("binary" in str(kind) for kind in table.schema.types):
            raise pa.ArrowInvalid("The headers are wrong.")
        return table.replace_schema_metadata()  # It has no checksum either, and pandas would parse it.


def frame_key(row: Row) -> int:
    """Equal in two runs only if the frame's id, scan and true body all are."""
    body = row.truth.body_vertices.tobytes() if row.truth else b""
    return int.from_bytes(hashlib.sha256(f"{row.frame_id}\n{row.scan_hash}".encode() + body).digest()[:8], signed=True)
