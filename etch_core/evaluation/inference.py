"""The network's markers for the frames of one shard. This is the stage that a GPU speeds up."""

import time
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa

from etch_core.datasets.rows import Row, to_rows
from etch_core.evaluation.frame_steps import FRAME_ERRORS, Cells, failed, take_steps
from etch_core.evaluation.metrics import field_errors
from etch_core.evaluation.planning import InferenceJob
from etch_core.fitting.clouds import in_batches
from etch_core.isolation import caller
from etch_core.networks.fast.network import FastNetwork
from etch_core.networks.interface import Network, Prediction
from etch_core.networks.weights import load_network
from etch_core.store.files import Store
from etch_core.store.records import StoredFile
from etch_core.store.tables import read_table, to_parquet

KEPT_VECTORS = 600
"""How many of a frame's tightness vectors are stored for its 3D view."""

_SCHEMA = pa.schema(
    dict.fromkeys(("frame_id", "status", "message"), pa.string())
    | {
        "markers": pa.list_(pa.float64()),
        "whitening": pa.list_(pa.float64()),
        "tightness": pa.list_(pa.float32()),
    }
    | dict.fromkeys(("direction_error_deg", "magnitude_error_cm", "label_accuracy_pct", "seconds"), pa.float64())
)


def infer_shard(
    store: Store, job: InferenceJob, on_frames: Callable[[int], None], device: str = "cpu", isolated: bool = False
) -> str:
    if not store.exists(job.path):
        steps: dict[str, Callable[[Row], Cells]] = dict.fromkeys(job.frame_ids, partial(_infer, store, job, device))
        with caller(isolated) as call:
            # Weights that do not load, or do not fit in memory, are no frame's fault.
            call(partial(_load, store, job.weights, device))
            if device != "cpu" and not isolated:
                steps |= _inferred_together(store, job, device)
            taken = take_steps(store, job.shard, "inference", steps, call, on_frames)
            results = [{"frame_id": row.frame_id} | cells for row, cells in taken]
        store.create(job.path, to_parquet(pa.Table.from_pylist(results, _SCHEMA)))
    return job.path


@lru_cache(maxsize=1)
def _network(store: Store, weights: StoredFile, device: str) -> Network:
    return load_network(store.read_checked(weights)).to(device)


def _load(store: Store, weights: StoredFile, device: str) -> None:
    _network(store, weights, device)


def _infer(store: Store, job: InferenceJob, device: str, row: Row) -> Cells:
    network = _network(store, job.weights, device)
    start = time.perf_counter()
    try:
        return _cells(row, network.predict(row.points[: job.points].astype(np.float64)), time.perf_counter() - start)
    except FRAME_ERRORS as error:
        return failed("inference", error)


def _inferred_together(store: Store, job: InferenceJob, device: str) -> dict[str, Callable[[Row], Cells]]:
    """Steps that are already done. A batch with an odd frame is left out, so that each of its frames is tried alone."""
    network, wanted = _network(store, job.weights, device), set(job.frame_ids)
    if not isinstance(network, FastNetwork):
        return {}
    rows = [row for row in to_rows(read_table(store, job.shard)) if row.frame_id in wanted]

    def infer(batch: range) -> list[tuple[str, Cells]]:
        own, start = [rows[at] for at in batch], time.perf_counter()
        try:
            predictions = network.predict_batch([row.points[: job.points].astype(np.float64) for row in own])
            seconds = (time.perf_counter() - start) / len(own)
            return [(row.frame_id, _cells(row, found, seconds)) for row, found in zip(own, predictions, strict=True)]
        except FRAME_ERRORS:
            return []

    done = dict(in_batches(network, len(rows), infer))
    return dict.fromkeys(done, lambda row: done[row.frame_id])


def _cells(row: Row, prediction: Prediction, seconds: float) -> Cells:
    field = prediction.tightness_field()
    return (field_errors(field, row.truth) if row.truth else {}) | {
        "markers": prediction.markers.positions.astype(np.float64).ravel(),
        "whitening": prediction.markers.whitening.astype(np.float64).ravel(),
        "tightness": field.tightness[:KEPT_VECTORS].astype(np.float32).ravel(),
        "seconds": seconds,
    }
