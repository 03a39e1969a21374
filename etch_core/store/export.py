"""One dataset version as a single Parquet file.

The file carries the rows and, in its metadata, the manifest. Body models appear in it by hash only, and their faces not
at all, since those are part of a model that may be licensed.
"""

from collections.abc import Callable
from pathlib import Path

from etch_core.datasets.rows import ROW_GROUP_FRAMES, parquet_writer
from etch_core.errors import InputError
from etch_core.locations import whole_file
from etch_core.store.files import Store
from etch_core.store.records import DatasetVersion
from etch_core.store.tables import read_table


def export_dataset(store: Store, dataset: DatasetVersion, target: Path, on_frames: Callable[[int], None]) -> None:
    if target.suffix.lower() != ".parquet":
        raise InputError(f"{target}: an export is a Parquet file, so its name must end in .parquet.")
    with whole_file(target) as file, parquet_writer(file, {"etch_dataset": dataset.model_dump_json()}) as writer:
        for shard in dataset.shards:
            if shard.frames:
                writer.write_table(read_table(store, shard.file), ROW_GROUP_FRAMES)
                on_frames(shard.frames)
