"""From datasets to a model version."""

from dask.system import CPU_COUNT

from etch_core.store.files import Store
from etch_core.store.leases import job_lease
from etch_core.store.lineage import DEFAULT_TRAINING, TrainingSettings, commit_model, plan_training
from etch_core.store.records import ModelVersion
from etch_flows.cluster import connect
from etch_flows.resources import LOCAL, Resources
from etch_flows.server import flow
from etch_tasks.training import train_model

_MOST_THREADS = 8


@flow
def train(
    name: str, data: list[str], settings: TrainingSettings = DEFAULT_TRAINING, resources: Resources = LOCAL
) -> ModelVersion:
    """Trains on the train split of each dataset, given as `reference` or `reference:weight`."""
    store = Store.open(resources.store)
    with job_lease(store):
        plan = plan_training(store, name, data, settings)
        # A worker that is started just for this may use several cores.
        threads = None if resources.scheduler else min(CPU_COUNT, _MOST_THREADS)
        with connect(resources, store, 1) as workers:
            [trained] = workers.map(train_model, [plan], "Training", 60 * settings.minutes, "seconds", threads=threads)
        return commit_model(store, plan, trained)
