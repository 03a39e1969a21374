"""The closed loop: preprocess, retrain, promote if better, and report, each only as far as something is new."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from etch_core.datasets.selection import EVERY_FRAME, Selection
from etch_core.datasets.settings import DatasetSettings
from etch_core.errors import InputError
from etch_core.evaluation.comparison import compare_evaluations
from etch_core.evaluation.settings import EvaluationSettings
from etch_core.store.attempts import recorded_attempt
from etch_core.store.files import Store
from etch_core.store.leases import job_lease
from etch_core.store.lineage import DEFAULT_TRAINING, RETRAIN_SHARE, TrainingSettings
from etch_core.store.models import resolve_model
from etch_core.store.promotion import current_model, decide, new_share, rival_of, undecided_candidate
from etch_core.store.records import DatasetVersion, Decision, Evaluation, ModelVersion
from etch_core.store.references import SHIPPED, check_model_name, check_name
from etch_flows.alerts import KEPT, PROMOTED, REGRESSED, announce
from etch_flows.evaluate import evaluate
from etch_flows.notices import alone_on
from etch_flows.preprocess import Preprocessed, preprocess
from etch_flows.resources import LOCAL, Resources
from etch_flows.server import flow
from etch_flows.train import train
from etch_flows.workers import connect

_DEV = EvaluationSettings(split=("dev",))


@dataclass(frozen=True)
class Refreshed:
    preprocessed: Preprocessed
    new_share: float
    decision: Decision | None
    """None if there was no candidate."""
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
    retrain_share: Annotated[float, Field(ge=0, le=1)] = RETRAIN_SHARE,
) -> Refreshed:
    """Preprocesses what is new, retrains if that is enough, promotes a model that is better on dev, and reports on val.

    Args:
        name: The dataset to create or update.
        settings: The source, and how its frames become rows.
        model: The model to keep up to date. By default it has the dataset's name.
        training: How to fine-tune. By default it starts from the promoted version, or else the shipped weights.
        selection: Which frames of the source to keep.
        resources: The store, the workers and the device.
        retrain_share: Retrain once this share of the training frames is new since the last attempt.
    """
    check_model_name(model := model or check_name(name))
    if training.with_dev:
        raise InputError("A refresh judges its model on dev, so it cannot train on that. Leave out with_dev.")
    store = Store.open(resources.store, create=True)
    with (
        job_lease(store) as lease,
        alone_on(store, f"dataset {name}"),
        alone_on(store, f"model {model}"),
        recorded_attempt(store, name, lease),
    ):
        _check_training(store, model, training, resources)
        preprocessed = preprocess(name, settings, selection, resources)
        dataset = preprocessed.dataset

        share = new_share(store, model, dataset)
        if share and share >= retrain_share:
            start = training.start or current_model(store, model)
            train(model, [dataset.reference], training.model_copy(update={"start": start}), resources, candidate=True)

        candidate = undecided_candidate(store, model)
        decision = _judge(store, candidate, dataset, resources) if candidate else None

        evaluation = None
        if dataset.frames("val"):
            evaluation = evaluate(dataset.reference, current_model(store, model), resources=resources)
    return Refreshed(preprocessed, share, decision, evaluation)


def _check_training(store: Store, model: str, training: TrainingSettings, resources: Resources) -> None:
    """Now, and not after hours of preprocessing."""
    for reference in (training.start or SHIPPED, current_model(store, model)):
        if reference != SHIPPED and resolve_model(store, reference).with_dev:
            raise InputError(f"{reference} was trained on dev, where a refresh would judge it. Refresh another model.")
    if resources.device == "cuda" and not resources.cluster:
        with connect(resources, store, 1, network=True) as workers:
            workers.for_network("Training", training.processes)


def _judge(store: Store, candidate: ModelVersion, dataset: DatasetVersion, resources: Resources) -> Decision:
    rival, comparison = rival_of(store, candidate), None
    if dataset.frames("dev"):
        before = evaluate(dataset.reference, rival, _DEV, resources=resources)
        after = evaluate(dataset.reference, candidate.reference, _DEV, resources=resources)
        comparison = compare_evaluations(store, before, after)
    decision = decide(store, candidate, rival, comparison)
    announce(PROMOTED if decision.promoted else KEPT, decision)
    if comparison and comparison.regressions:
        announce(REGRESSED, decision)
    return decision
