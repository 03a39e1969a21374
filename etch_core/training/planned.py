"""Carries out a training plan: from a store's shards to its weights and curves."""

import math
from collections.abc import Callable
from functools import partial

import pyarrow as pa

from etch_core.datasets.synthetic.stream import GeneratedSupply
from etch_core.networks.device import Device
from etch_core.networks.paper.design import PaperDesign
from etch_core.store.bodies import load_body
from etch_core.store.files import Store
from etch_core.store.lineage import TrainedFiles, TrainingPlan
from etch_core.store.tables import read_table, to_parquet
from etch_core.training.calibration import calibrated
from etch_core.training.examples import Example, Feed, Supply
from etch_core.training.progress import CurvePoint
from etch_core.training.run import mix, train_network


def train_planned(store: Store, job: TrainingPlan, advance: Callable[[float], None], device: Device) -> TrainedFiles:
    settings, reported = job.settings, 0.0

    def on_progress(point: CurvePoint) -> None:
        nonlocal reported
        spent = point.samples if job.samples else point.seconds
        advance(spent - reported)
        reported = spent

    result = train_network(
        [
            Feed(
                weight,
                [partial(rows.read, store) for rows in chosen],
                [load_body(store, body) for body in dataset.bodies],
                [len(rows.among_true) for rows in chosen],
            )
            for (dataset, weight), chosen in zip(job.data, job.rows, strict=True)
        ],
        start=store.read_checked(job.start.file) if job.start else None,
        minutes=settings.minutes or math.inf,
        samples=job.samples or math.inf,
        paper=PaperDesign(settings.size, settings.ablation) if settings.size else None,
        seed=settings.seed,
        replay=GeneratedSupply() if job.start else None,
        device=device,
        processes=settings.processes,
        checkpoints=job.checkpoints(store),
        on_progress=on_progress,
    )
    curves = to_parquet(pa.Table.from_pylist([point.cells() for point in result.curve]))
    weights = result.weights
    if unseen := _unseen(store, job):
        weights = calibrated(weights, unseen.draw, result.curve[-1].seconds, result.device)
    files = store.add("weights", weights, ".safetensors"), store.add("curves", curves, ".parquet")
    return TrainedFiles(*files, result.curve[-1].seconds)


def _unseen(store: Store, job: TrainingPlan) -> Supply[Example] | None:
    """The `dev` frames if training has left any, or else generated people if the recipe can face any way."""
    feeds = []
    for dataset, weight in job.data:
        if held_out := [shard for shard in dataset.shards if shard.split == "dev" and shard.frames_with_truth]:
            shards = [partial(read_table, store, shard.file) for shard in held_out]
            feeds.append(Feed(weight, shards, [load_body(store, body) for body in dataset.bodies]))
    if feeds and not job.settings.with_dev:
        return mix(feeds, None)
    return GeneratedSupply() if job.settings.recipe == "fast" else None
