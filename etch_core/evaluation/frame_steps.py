"""Works through the frames of a shard, so that one which kills its process fails alone."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from etch_core.datasets.rows import Row, to_rows
from etch_core.isolation import Caller, CrashError
from etch_core.store.files import Store
from etch_core.store.records import StoredFile
from etch_core.store.tables import read_table

Cells = dict[str, Any]
Steps = Mapping[str, Callable[[Row], Cells]]
"""By frame id. Each must pickle."""

FRAME_ERRORS = (ValueError, ArithmeticError)
"""What one odd frame can raise. Anything else, such as a full disk, fails the run and is not stored as a result."""


def failed(stage: str, cause: object) -> Cells:
    return {"status": "failed", "message": f"{stage}: {cause}"}


def take_steps(
    store: Store, shard: StoredFile, stage: str, steps: Steps, call: Caller, on_frames: Callable[[int], None]
) -> Iterator[tuple[Row, Cells]]:
    for row in to_rows(read_table(store, shard)):
        if step := steps.get(row.frame_id):
            try:
                yield row, call(partial(step, row))
            except CrashError as error:
                yield row, failed(stage, error)
            on_frames(1)
