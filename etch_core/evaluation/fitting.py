"""Fits a body to each inferred frame of one shard, and scores it where the true body is known."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa

from etch_core.datasets.rows import SCHEMA as ROW_SCHEMA
from etch_core.datasets.rows import Row, to_rows
from etch_core.datasets.traits import frame_traits
from etch_core.evaluation.inference import FRAME_ERRORS
from etch_core.evaluation.metrics import METRIC_TITLES, body_errors
from etch_core.evaluation.planning import FitJob
from etch_core.evaluation.runs import frame_key
from etch_core.fitting.markers import MarkerEstimates
from etch_core.fitting.solver import fit_markers
from etch_core.store.bodies import load_body, load_faces
from etch_core.store.files import Store
from etch_core.store.records import Traits
from etch_core.store.tables import from_parquet, read_table, to_parquet

_COPIED = ("frame_id", "split", "subject", "sequence", "frame_index", "fps", "outfit", "gender", "tags")
_SCHEMA = pa.schema(
    {name: ROW_SCHEMA.field(name).type for name in _COPIED}
    | {"frame_key": pa.int64(), "status": pa.string(), "message": pa.string()}
    | {name: pa.float64() for name in (*METRIC_TITLES, "marker_residual_cm", *Traits.model_fields)}
    | {"body_model": pa.string()}
    | {name: pa.list_(pa.float64()) for name in ("betas", "pose", "transl")}
)


def fit_shard(store: Store, job: FitJob, on_frames: Callable[[int], None]) -> str:
    if not store.exists(job.path):
        inferred = {cells["frame_id"]: cells for cells in from_parquet(store.read(job.inference.path)).to_pylist()}
        results = []
        for row in to_rows(read_table(store, job.inference.shard)):
            if row.frame_id in inferred:
                cells = {name: getattr(row, name) for name in _COPIED} | {"frame_key": frame_key(row)}
                if row.truth:
                    cells |= dict(frame_traits(row.truth, load_faces(store, row.truth.faces_hash)))
                results.append(cells | _fit(store, job, row, inferred[row.frame_id]))
                on_frames(1)
        store.create(job.path, to_parquet(pa.Table.from_pylist(results, _SCHEMA)))
    return job.path


def _fit(store: Store, job: FitJob, row: Row, inferred: dict[str, Any]) -> dict[str, object]:
    if inferred["failure"]:
        return {"status": "failed", "message": inferred["failure"]}
    body = job.body_for_gender[row.gender]
    model = load_body(store, body)
    markers = MarkerEstimates(np.reshape(inferred["markers"], (-1, 3)), np.reshape(inferred["whitening"], (-1, 3, 3)))
    try:
        fit = fit_markers(model, markers, betas=job.betas)
    except FRAME_ERRORS as error:
        return {"status": "failed", "message": f"fit: {error}"}
    fitted = fit.parameters
    if not all(np.isfinite(values).all() for values in (fitted.betas, fitted.pose, fitted.transl)):
        return {"status": "failed", "message": "fit: the solver diverged"}
    errors = asdict(body_errors(model, fitted, row.truth, load_faces(store, row.truth.faces_hash))) if row.truth else {}
    return errors | {
        "status": "scored" if row.truth else "fitted",
        "direction_error_deg": inferred["direction_error_deg"],
        "marker_residual_cm": 100 * np.nanmean(fit.residuals_m),
        "body_model": body.digest,
        "betas": fitted.betas,
        "pose": fitted.pose.ravel(),
        "transl": fitted.transl + row.origin,
    }
