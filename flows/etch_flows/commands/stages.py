"""The commands that run a flow of the same name. A flow is imported last, so that help and typing errors are quick."""

from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter, validators

from etch_core.datasets.selection import EVERY_FRAME, Selection
from etch_core.datasets.settings import DatasetSettings
from etch_core.evaluation.settings import PAPER_PROTOCOL, EvaluationSettings
from etch_core.store.files import Store, absolute_url
from etch_core.store.lineage import DEFAULT_MINUTES, RETRAIN_SHARE, TrainingSettings
from etch_core.store.models import promoted_version
from etch_core.store.records import ModelVersion
from etch_core.store.references import SHIPPED
from etch_flows.commands.output import dataset_summary, print_evaluation, print_some
from etch_flows.fork_server import begin_fork_server
from etch_flows.resources import LOCAL, Resources
from etch_flows.server_process import begin_temporary_server

if TYPE_CHECKING:
    from etch_flows.preprocess import Preprocessed

Source = Annotated[DatasetSettings, Parameter(name="*")]
Frames = Annotated[Selection, Parameter(name="*", group="Selection")]
Place = Annotated[Resources, Parameter(name="*", group="Store and workers")]
Start = Annotated[str | None, Parameter(name="--from")]


class TrainingOptions(TrainingSettings):
    start: Start = None
    """The model to fine-tune: a reference, or shipped. By default training starts from scratch."""


_TRAINING = TrainingOptions()


def preprocess(
    settings: Source, *, name: str, dry_run: bool = False, selection: Frames = EVERY_FRAME, place: Place = LOCAL
) -> None:
    """
    Parameters
    ----------
    name
        The dataset to create or update.
    dry_run
        Store nothing. Tell what was found and what it would cost, and picture one frame of each subject.
    """
    if dry_run:
        from etch_flows.commands.dry_run import rehearse

        rehearse(name, settings, selection, place)
    else:
        begin_helpers(place)
        from etch_flows.preprocess import preprocess

        print_preprocessed(preprocess(name, settings, selection, place))


def train(
    *datasets: Annotated[str, Parameter(name="DATASET")],
    name: str,
    settings: Annotated[TrainingOptions, Parameter(name="*")] = _TRAINING,
    place: Place = LOCAL,
) -> None:
    """
    Parameters
    ----------
    datasets
        A reference, with an optional weight: cape, cape@3 or cape@3:0.5. Without weights, each gets the same share.
    name
        The model to create or add a version to.
    """
    begin_helpers(place)
    from etch_flows.train import train

    print_trained(Store.open(place.store), train(name, list(datasets), settings, place))


def evaluate(
    dataset: str,
    *,
    model: str = SHIPPED,
    predictions: str | None = None,
    name: str | None = None,
    settings: Annotated[EvaluationSettings, Parameter(name="*")] = PAPER_PROTOCOL,
    selection: Frames = EVERY_FRAME,
    place: Place = LOCAL,
) -> None:
    """
    Parameters
    ----------
    dataset
        A reference: name or name@version.
    model
        A reference: name (its promoted version), name@version or name@latest.
    predictions
        A folder of another method's meshes or parameters, to score in place of a model.
    name
        What to call that method. By default it is told from the files, or is the folder's name.
    """
    begin_helpers(place)
    from etch_flows.evaluate import evaluate

    store, predictions = Store.open(place.store), predictions and absolute_url(predictions)
    print_evaluation(store, evaluate(dataset, model, settings, selection, place, predictions, name))


def refresh(
    settings: Source,
    *,
    name: str,
    model: str | None = None,
    start: Start = None,
    minutes: float = DEFAULT_MINUTES,
    retrain_share: Annotated[float, Parameter(validator=validators.Number(gte=0, lte=1))] = RETRAIN_SHARE,
    selection: Frames = EVERY_FRAME,
    place: Place = LOCAL,
) -> None:
    """
    Parameters
    ----------
    name
        The dataset to create or update.
    model
        The model to fine-tune and evaluate. By default it has the dataset's name.
    start
        The weights to start from. By default the model's promoted version, or else the shipped weights.
    minutes
        How long to train, if there are enough new training frames.
    retrain_share
        Retrain once this share of the training frames is new since the last attempt.
    """
    begin_temporary_server()
    from etch_flows.refresh import refresh

    training = TrainingSettings(start=start, minutes=minutes)
    refreshed = refresh(name, settings, model, training, selection, place, retrain_share)
    store = Store.open(place.store)
    print_preprocessed(refreshed.preprocessed)
    if decision := refreshed.decision:
        print(f"{decision.reference} is trained, {'and' if decision.promoted else 'but not'} promoted.")
        print(f"Against {decision.rival} on dev: {decision.reason}")
    elif refreshed.new_share:
        print(f"{refreshed.new_share:.1%} of the training frames are new; retraining waits for {retrain_share:.1%}.")
    else:
        print("Nothing new to train on.")
    if refreshed.evaluation:
        print_evaluation(store, refreshed.evaluation)
    else:
        print("No val frames to evaluate.")


def begin_helpers(place: Resources) -> None:
    """They start while this process imports its flow."""
    begin_temporary_server()
    if place.is_local():
        begin_fork_server()


def print_preprocessed(result: "Preprocessed") -> None:
    dataset, before = result.dataset, result.before
    print(f"{dataset.reference} is {'unchanged' if dataset == before else 'new'}: {dataset_summary(dataset)}")
    if dataset != before:
        earlier = f"; {before.reference} had {before.frames():,}" if before else ""
        print(f"Frames computed in this run: {result.computed:,}{earlier}")
    print_some("Set aside", [f"{problem.frame_id}: {problem.reason}" for problem in dataset.set_aside])
    print_some("Missing from the published split", dataset.source.missing)


def print_trained(store: Store, model: ModelVersion) -> None:
    is_promoted = promoted_version(store, model.name) == model.version
    advice = "and promoted" if is_promoted else f"but not promoted; `etch promote {model.reference}` does that"
    print(f"{model.reference} is trained, {advice}.")
