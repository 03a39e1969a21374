"""Scores another method's outputs on the frames and with the metrics of our own evaluations."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from etch_core.datasets.rows import Row, to_rows
from etch_core.datasets.selection import Selection
from etch_core.datasets.tree import Tree
from etch_core.errors import InputError
from etch_core.evaluation.frame_steps import Cells, failed, take_steps
from etch_core.evaluation.layouts import find_predictions
from etch_core.evaluation.metrics import FittedBody
from etch_core.evaluation.misplacement import misplacement
from etch_core.evaluation.planning import EvaluationPlan, ScoringJob, by_shard, list_frames, plan_frames
from etch_core.evaluation.predicted_bodies import Coordinates, miss_m, read_predicted_body
from etch_core.evaluation.results import body_cells, store_fits
from etch_core.evaluation.settings import EvaluationSettings
from etch_core.isolation import Caller, caller
from etch_core.mesh import Mesh
from etch_core.provenance import code_version, content_key
from etch_core.scans.units import METRES_PER_UNIT
from etch_core.store.bodies import load_body, load_faces
from etch_core.store.files import Store, absolute_url
from etch_core.store.models import StoredWeights
from etch_core.store.references import check_model_name
from etch_core.store.tables import read_frame
from etch_core.store.versions import datasets, models

_PROBES = 15
# A poor fit still lies within the clothes. This finds bodies beside their scans, even with no true body at hand.
_MOST_MISS_M = 0.04


def plan_predictions(
    store: Store,
    dataset_reference: str,
    url: str,
    name: str | None,
    settings: EvaluationSettings,
    selection: Selection,
    isolated: bool = False,
) -> EvaluationPlan:
    """Reads a few of the predictions: if `isolated`, in a child process."""
    dataset, tree = datasets(store).resolve(dataset_reference), Tree(absolute_url(url).rstrip("/"))
    listed = list_frames(store, dataset, settings)
    found, frames = find_predictions(tree, dataset, listed), selection.apply(listed)
    name = name or found.layout.method or re.sub(r"[^A-Za-z0-9]+", "-", tree.url.rpartition("/")[2]).strip("-")
    check_model_name(name := name or "predictions")
    if name in models(store).index(name):
        raise InputError(f"{name!r} is a model in {store.url}. Give these predictions another --name.")

    stamps = {path: found.stamps[path] for frame in frames for path in found.paths.get(frame.frame_id, ())}
    listing = store.add("weights", json.dumps({"url": tree.url, "files": stamps}, indent=1).encode(), ".json")
    plan = plan_frames(store, dataset, StoredWeights(name, listing, None), settings, selection, frames)
    stamp, bodies = content_key(listing.sha256, code_version()), plan.body_for_gender
    jobs = [
        ScoringJob(shard, tree.url, {own: found.paths.get(own, ()) for own in frame_ids}, bodies, Coordinates(), stamp)
        for shard, frame_ids in by_shard(frames).items()
    ]
    # The authors' layout has lost `transl` already, and a user's own scans never had it taken off.
    may_lack_transl = found.layout.may_lack_transl and dataset.source.kind in ("cape", "4d-dress")
    with caller(isolated) as call:
        coordinates = _find_coordinates(store, jobs, may_lack_transl, call)
    return replace(plan, scoring=[replace(job, coordinates=coordinates) for job in jobs])


def score_shard(store: Store, job: ScoringJob, on_frames: Callable[[int], None], isolated: bool = False) -> str:
    if not store.exists(path := job.path):
        steps = dict.fromkeys(job.paths, partial(_score, store, job))
        with caller(isolated) as call:
            store_fits(store, path, job.shard, take_steps(store, job.shard, "prediction", steps, call, on_frames))
    return path


def _score(store: Store, job: ScoringJob, row: Row) -> Cells:
    if not job.paths[row.frame_id]:
        return {"status": "missing", "message": "there is no prediction for this frame"}
    # Damage in the store is not the prediction's fault, so it must show before the prediction is read.
    load_body(store, job.body_for_gender[row.gender])
    try:
        body = job.coordinates.convert(_read(store, job, row), row)
    except InputError as error:
        return failed("prediction", error)
    return body_cells(store, row, body)


def _read(store: Store, job: ScoringJob, row: Row) -> FittedBody:
    model = load_body(store, job.body_for_gender[row.gender])
    return read_predicted_body(Tree(job.url), job.paths[row.frame_id], model, _true_mesh(store, row))


def _true_mesh(store: Store, row: Row) -> Mesh | None:
    return Mesh(row.truth.body_vertices, load_faces(store, row.truth.faces_hash)) if row.truth else None


def _find_coordinates(store: Store, jobs: Sequence[ScoringJob], may_lack_transl: bool, call: Caller) -> Coordinates:
    """One choice for all frames: that which puts a few of them, far apart, on their scans. No frame is aligned."""
    predicted = [(job, frame_id) for job in jobs for frame_id, paths in job.paths.items() if paths]
    if not predicted:
        raise InputError(f"{jobs[0].url} holds no prediction for the selected frames. Select others.")
    choices = [Coordinates(units) for units in METRES_PER_UNIT] + [Coordinates(lacks_transl=True)] * may_lack_transl
    misses_m, pairs, errors = defaultdict(list), defaultdict(list), []
    for job, frame_id in predicted[:: -(-len(predicted) // _PROBES)]:
        [row] = to_rows(read_frame(store, job.shard.path, frame_id))
        try:
            body = call(partial(_read, store, job, row))
        except InputError as error:
            errors.append(error)
            continue
        for choice in choices:
            with suppress(InputError):
                misses_m[choice].append(miss_m(placed := choice.convert(body, row), row))
                if true_mesh := _true_mesh(store, row):
                    pairs[choice].append((placed.mesh, true_mesh))
    if not misses_m:
        raise errors[0]
    best = min(misses_m, key=lambda choice: np.median(misses_m[choice]))
    typical_m = np.median(misses_m[best])
    if fault := f"lie {100 * typical_m:.0f} cm off them" if typical_m > _MOST_MISS_M else misplacement(pairs[best]):
        raise InputError(
            f"The bodies in {jobs[0].url} miss their scans: they typically {fault}, so they are in other coordinates "
            "or for other frames. Save them where the scans are: undo any centring, scaling or turn that the method "
            "applies."
        )
    return best
