"""Fits a body to each inferred frame of one shard, and scores it where the true body is known."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

from etch_core.datasets.rows import Row
from etch_core.evaluation.frame_steps import FRAME_ERRORS, Cells, failed, take_steps
from etch_core.evaluation.metrics import FittedBody
from etch_core.evaluation.planning import FitJob
from etch_core.evaluation.results import body_cells, store_fits
from etch_core.fitting.body_fit import fit_body
from etch_core.fitting.dense import chamfer_refined
from etch_core.fitting.markers import MarkerEstimates
from etch_core.fitting.solver import fit_in_two_stages
from etch_core.isolation import caller
from etch_core.store.bodies import load_body
from etch_core.store.damage import REDO, naming_damage
from etch_core.store.files import Store
from etch_core.store.tables import from_parquet


def fit_shard(store: Store, job: FitJob, on_frames: Callable[[int], None], isolated: bool = False) -> str:
    if not store.exists(job.path):
        with naming_damage(store, job.inference.path, REDO):
            inferred = from_parquet(store.read(job.inference.path)).to_pylist()
        steps, shard = {cells["frame_id"]: partial(_fit, store, job, cells) for cells in inferred}, job.inference.shard
        with caller(isolated) as call:
            store_fits(store, job.path, shard, take_steps(store, shard, "fit", steps, call, on_frames))
    return job.path


def _fit(store: Store, job: FitJob, inferred: Cells, row: Row) -> Cells:
    if inferred["status"] == "failed":
        return inferred
    model = load_body(store, job.body_for_gender[row.gender])
    markers = MarkerEstimates(np.reshape(inferred["markers"], (-1, 3)), np.reshape(inferred["whitening"], (-1, 3, 3)))
    points, start = row.points[: job.inference.points], time.perf_counter()
    try:
        if job.solver == "paper":
            fit = fit_in_two_stages(model, MarkerEstimates.isotropic(markers.positions, 1.0), job.betas)
        else:
            fit = fit_body(model, markers, points, betas=job.betas)
        fitted = chamfer_refined(model, fit.parameters, points) if job.chamfer else fit.parameters
    except FRAME_ERRORS as error:
        return failed("fit", error)
    seconds = inferred["seconds"] + time.perf_counter() - start
    measured = {"marker_residual_cm": 100 * np.nanmean(fit.residuals_m), "seconds": seconds}
    return inferred | body_cells(store, row, FittedBody.posed(model, fitted)) | measured
