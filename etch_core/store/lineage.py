"""What a model is trained on, and whether given frames were among it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from etch_core.datasets.splits import CAPE_GENDERS, DRESS4D_SEQUENCE
from etch_core.errors import InputError
from etch_core.provenance import content_key
from etch_core.store.checkpoints import StoredCheckpoints
from etch_core.store.files import Store
from etch_core.store.models import StoredWeights, pin_weights
from etch_core.store.records import DatasetVersion, ModelVersion, StoredFile, Take, TrainingData
from etch_core.store.references import check_model_name, split_weight
from etch_core.store.tables import read_shard_columns
from etch_core.store.versions import datasets, models

# Each of these numbers its own people. A folder may hold a copy of any of them.
_SEPARATE_KINDS = {"cape", "4d-dress", "synthetic"}


class TrainingSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    start: str | None = None
    """The model to fine-tune: a reference, or `shipped`. By default training starts from scratch."""
    recipe: Literal["fast"] = "fast"
    """The network to train."""
    minutes: float = Field(default=10, gt=0, le=100_000)
    """How long to train."""
    seed: int = Field(default=0, ge=0)
    """Seeds the first weights and the order of the frames."""
    processes: int = Field(default=1, ge=1, le=64)
    """How many processes of one machine train together. With GPUs, each takes one."""


DEFAULT_TRAINING = TrainingSettings()
RETRAIN_SHARE = 0.05


@dataclass(frozen=True)
class TrainingPlan:
    name: str
    data: Sequence[tuple[DatasetVersion, float]]
    """Each dataset with its weight."""
    start: StoredWeights | None
    settings: TrainingSettings

    def checkpoints(self, store: Store) -> StoredCheckpoints:
        data = [([shard.file.sha256 for shard in dataset.training_shards()], weight) for dataset, weight in self.data]
        start, settings = self.start.file.sha256 if self.start else None, self.settings
        key = content_key(self.name, data, start, settings.recipe, settings.minutes, settings.seed)
        return StoredCheckpoints(store, key)


@dataclass(frozen=True)
class TrainedFiles:
    weights: StoredFile
    curves: StoredFile


def plan_training(store: Store, name: str, data: Sequence[str], settings: TrainingSettings) -> TrainingPlan:
    """Resolves every reference, so that a version committed during the run changes nothing."""
    check_model_name(name)
    if not data:
        raise InputError("Name at least one dataset to train on.")
    weighted = [(datasets(store).resolve(reference), weight) for reference, weight in map(split_weight, data)]
    for dataset, _ in weighted:
        if not dataset.training_shards():
            raise InputError(f"{dataset.reference} has no frames with a true body in its train split.")
    start = None if settings.start is None else pin_weights(store, settings.start)
    return TrainingPlan(name, weighted, start, settings)


def commit_model(store: Store, plan: TrainingPlan, trained: TrainedFiles, *, candidate: bool = False) -> ModelVersion:
    parent = plan.start.model if plan.start else None
    takes, scans = set(parent.seen_takes if parent else ()), seen_scans(store, parent)
    for dataset, _ in plan.data:
        for shard in dataset.training_shards():
            takes.add(Take(kind=people_of(dataset), subject=shard.subject, sequence=shard.sequence))
            rows = read_shard_columns(store, shard.file, ["scan_hash", "faces_hash"])
            scans.update(rows.drop_null()["scan_hash"].to_pylist())
    scans_file = store.add("seen", "\n".join(sorted(scans)).encode(), ".txt")
    model = models(store).commit(
        plan.name,
        lambda number, _: ModelVersion(
            name=plan.name,
            version=number,
            weights=trained.weights,
            recipe=plan.settings.recipe,
            minutes=plan.settings.minutes,
            seed=plan.settings.seed,
            data=tuple(TrainingData(dataset=dataset.reference, weight=weight) for dataset, weight in plan.data),
            ancestors=(plan.start.reference, *(parent.ancestors if parent else ())) if plan.start else (),
            seen_takes=tuple(sorted(takes, key=lambda take: (take.kind, take.subject, take.sequence))),
            seen_scans=scans_file,
            curves=trained.curves,
            candidate=candidate,
        ),
    )
    plan.checkpoints(store).clear()
    return model


def seen_scans(store: Store, model: ModelVersion | None) -> set[str]:
    return set(store.read_checked(model.seen_scans).decode().split()) if model else set()


def people_of(dataset: DatasetVersion) -> str:
    """The kind of source that numbered its subjects. The authors' layout holds a copy of 4D-Dress or of CAPE."""
    if dataset.source.kind == "etch":
        if all(DRESS4D_SEQUENCE.fullmatch(shard.sequence) for shard in dataset.shards):
            return "4d-dress"
        if all(shard.subject in CAPE_GENDERS for shard in dataset.shards):
            return "cape"
    return dataset.source.kind


def seen_takes(model: ModelVersion | None, kind: str) -> Collection[tuple[str, str]]:
    """The subjects and sequences that would name the same takes in a source of this kind."""
    return {
        (take.subject, take.sequence)
        for take in (model.seen_takes if model else ())
        if take.kind == kind or not {take.kind, kind} <= _SEPARATE_KINDS
    }
