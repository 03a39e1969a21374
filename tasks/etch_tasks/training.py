from dataclasses import asdict
from functools import partial

import pyarrow as pa
import torch

from etch_core.datasets.synthetic.stream import GeneratedSupply
from etch_core.networks.device import Device
from etch_core.store.bodies import load_body
from etch_core.store.files import Store
from etch_core.store.lineage import TrainedFiles, TrainingPlan
from etch_core.store.tables import read_table, to_parquet
from etch_core.training.examples import Feed
from etch_core.training.progress import CurvePoint
from etch_core.training.run import train_network
from etch_tasks.orchestrator import stage
from etch_tasks.progress import Reporter


@stage
def train_model(
    store: Store, job: TrainingPlan, advance: Reporter, threads: int | None, device: Device = "auto"
) -> TrainedFiles:
    """With no `threads`, the worker's own setting stands."""
    reported_s = 0.0

    def on_progress(point: CurvePoint) -> None:
        nonlocal reported_s
        advance(point.seconds - reported_s)
        reported_s = point.seconds

    if threads:
        torch.set_num_threads(threads)
    result = train_network(
        [
            Feed(
                weight,
                [partial(read_table, store, shard.file) for shard in dataset.training_shards()],
                [load_body(store, body) for body in dataset.bodies],
            )
            for dataset, weight in job.data
        ],
        start=store.read_checked(job.start.file) if job.start else None,
        minutes=job.settings.minutes,
        seed=job.settings.seed,
        replay=GeneratedSupply() if job.start else None,
        device=device,
        processes=job.settings.processes,
        checkpoints=job.checkpoints(store),
        on_progress=on_progress,
    )
    curves = to_parquet(pa.Table.from_pylist([asdict(point) for point in result.curve]))
    return TrainedFiles(store.add("weights", result.weights, ".safetensors"), store.add("curves", curves, ".parquet"))
