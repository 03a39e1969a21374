"""Preprocess, train and evaluate in turn, each only as far as something is new."""

from dataclasses import dataclass

from etch_core.datasets.selection import EVERY_FRAME, Selection
from etch_core.datasets.settings import DatasetSettings
from etch_core.store.files import Store
from etch_core.store.leases import job_lease
from etch_core.store.lineage import DEFAULT_TRAINING, TrainingSettings, has_trained_on
from etch_core.store.records import Evaluation, ModelVersion
from etch_core.store.references import SHIPPED, check_model_name
from etch_core.store.versions import models
from etch_flows.evaluate import evaluate
from etch_flows.preprocess import Preprocessed, preprocess
from etch_flows.resources import LOCAL, Resources
from etch_flows.server import flow
from etch_flows.train import train


@dataclass(frozen=True)
class Refreshed:
    preprocessed: Preprocessed
    trained: ModelVersion | None
    """None if there was nothing new to train on."""
    evaluation: Evaluation | None
    """None if the dataset has no val frames."""


@flow
def refresh(
    name: str,
    settings: DatasetSettings,
    model: str | None = None,
    training: TrainingSettings = DEFAULT_TRAINING,
    selection: Selection = EVERY_FRAME,
    resources: Resources = LOCAL,
) -> Refreshed:
    """The model has the dataset's name by default, and starts from its promoted version or the shipped weights."""
    check_model_name(model := model or name)
    store = Store.open(resources.store, create=True)
    with job_lease(store):
        preprocessed = preprocess(name, settings, selection, resources)
        dataset, newest, trained = preprocessed.dataset, models(store).latest(model), None

        if dataset.training_shards() and not (newest and has_trained_on(store, newest, dataset)):
            start = training.start or (model if newest else SHIPPED)
            newest = trained = train(
                model, [dataset.reference], training.model_copy(update={"start": start}), resources
            )

        evaluation = None
        if dataset.frames("val"):
            evaluation = evaluate(dataset.reference, newest.reference if newest else SHIPPED, resources=resources)
    return Refreshed(preprocessed, trained, evaluation)
