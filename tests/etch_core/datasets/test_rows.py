import io
from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from etch_core.datasets.rows import Row, Truth, parquet_writer, to_rows, to_table


def labelled_row():
    rng = np.random.default_rng(0)

    def floats(*shape):
        return rng.normal(size=shape).astype(np.float32)

    truth = Truth(
        floats(7, 3), np.arange(7), floats(7), 70_000 + np.arange(7), floats(86, 3), floats(22, 3), floats(9, 3),
        "faces", floats(10), floats(24, 3), floats(3),
    )  # fmt: skip
    origin = np.array([4_500_001.0, 0.0, 0.0])
    return Row("a", "val", "s", "t", 3, 30.0, "coat", "male", ["x"], "u", "f", "h", origin, floats(7, 3), None, truth)


def written(rows):
    file = io.BytesIO()
    with parquet_writer(file, {}) as writer:
        writer.write_table(to_table(rows))
    return file


def test_rows_with_and_without_truth_survive_parquet():
    row = labelled_row()
    rows = [row, replace(row, truth=None), replace(row, truth=replace(row.truth, betas=None, pose=None, transl=None))]

    read = list(to_rows(pq.read_table(written(rows))))

    np.testing.assert_equal([asdict(row) for row in read], [asdict(row) for row in rows])


def test_plain_pandas_reads_flat_lists():
    row = labelled_row()

    np.testing.assert_array_equal(pd.read_parquet(written([row])).points[0], row.points.ravel())


def test_floats_are_split_into_byte_streams():
    group = pq.ParquetFile(written([labelled_row()])).metadata.row_group(0)
    encodings = {group.column(i).path_in_schema: group.column(i).encodings for i in range(group.num_columns)}

    assert "BYTE_STREAM_SPLIT" in encodings["points.list.element"]
