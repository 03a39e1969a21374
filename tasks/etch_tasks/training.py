"""The flows that hand these out need no torch, so each task imports it."""

from etch_core.networks.device import Device
from etch_core.store.files import Store
from etch_core.store.leases import turn
from etch_core.store.lineage import TrainedFiles, TrainingPlan, commit_model
from etch_core.store.versions import models
from etch_tasks.orchestrator import stage
from etch_tasks.progress import Reporter


@stage
def train_model(
    store: Store, job: TrainingPlan, advance: Reporter, threads: int | None, device: Device = "auto"
) -> TrainedFiles:
    """With no `threads`, the worker's own setting stands."""
    import torch

    from etch_core.training.planned import train_planned

    if threads:
        torch.set_num_threads(threads)
    return train_planned(store, job, advance, device)


@stage
def train_variant(store: Store, job: TrainingPlan, advance: Reporter, device: Device) -> str:
    """Commits its model at once, since the study's other trainings may take days more. Advances by 100 in all."""
    from etch_core.training.planned import train_planned

    # Another study may share this model.
    with turn(store, f"model {job.name}", lambda: None):
        if done := models(store).latest(job.name):
            return done.reference
        trained = train_planned(store, job, lambda amount: advance(100 * amount / job.budget[0]), device)
        return commit_model(store, job, trained).reference
