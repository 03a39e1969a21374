"""What a model is trained on: the settings, the plan that they resolve to, and its record."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, ConfigDict, Field, model_validator

from etch_core.errors import InputError
from etch_core.networks.paper.design import Ablation, SizeName
from etch_core.provenance import content_key
from etch_core.store.checkpoints import StoredCheckpoints
from etch_core.store.files import Store
from etch_core.store.models import StoredWeights, pin_weights
from etch_core.store.records import DatasetVersion, ModelVersion, Shard, StoredFile, Take, TrainingData
from etch_core.store.references import check_model_name, split_weight
from etch_core.store.seen import people_of, seen_scans
from etch_core.store.tables import read_shard_columns, read_table
from etch_core.store.versions import datasets, models

DEFAULT_MINUTES = 10


class TrainingSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    start: str | None = None
    """The model to fine-tune: a reference, or `shipped`. By default training starts from scratch."""
    recipe: Literal["fast", "paper"] | None = None
    """The network to train. By default that of the model to fine-tune, or else fast."""
    size: SizeName | None = None
    """For paper: full, as published, which is the default; or, for a CPU, narrow (5,000 points) or small (625)."""
    ablation: Ablation | None = None
    """For paper: A, direction from XYZ; C, dense correspondence; D, C with scalar tightness; E, invariant features."""
    minutes: float | None = Field(default=None, gt=0, le=100_000)
    """How long to train. By default 10."""
    epochs: float | None = Field(default=None, gt=0, le=1_000_000)
    """In place of minutes: how many times to go through the frames."""
    samples: int | None = Field(default=None, ge=1, le=10**12)
    """In place of minutes: how many frames to draw in all."""
    share: float = Field(default=1, gt=0, le=1)
    """Train on this random share of the frames, such as 0.01."""
    with_dev: bool = False
    """Train on the dev split too, as the paper does. Only val is then left to score the model on."""
    seed: int = Field(default=0, ge=0)
    """Seeds the first weights and the order of the frames."""
    processes: int = Field(default=1, ge=1, le=64)
    """How many processes of one machine train together. With GPUs, each takes one."""

    @model_validator(mode="after")
    def _has_one_budget(self) -> Self:
        if sum(budget is not None for budget in (self.minutes, self.epochs, self.samples)) > 1:
            raise InputError("Give only one of --minutes, --epochs and --samples.")
        return self


DEFAULT_TRAINING = TrainingSettings()
RETRAIN_SHARE = 0.05


@dataclass(frozen=True)
class ChosenRows:
    shard: Shard
    among_true: Sequence[int]
    """Counted among the shard's rows that have a true body."""

    def of(self, table: pa.Table) -> pa.Table:
        if len(self.among_true) == len(table):
            return table
        return table.filter(table["faces_hash"].is_valid()).take(list(self.among_true))

    def read(self, store: Store) -> pa.Table:
        return self.of(read_table(store, self.shard.file))


@dataclass(frozen=True)
class TrainingPlan:
    name: str
    data: Sequence[tuple[DatasetVersion, float]]
    """Each dataset with its weight."""
    start: StoredWeights | None
    settings: TrainingSettings
    """With the network and the budget filled in."""

    @cached_property
    def rows(self) -> list[list[ChosenRows]]:
        """For each dataset. With one seed, a larger share holds the frames of a smaller one."""
        chosen = []
        for dataset, _ in self.data:
            shards = dataset.training_shards(self.settings.with_dev)
            ends = np.cumsum([shard.frames_with_truth for shard in shards])
            ranks = np.random.default_rng(self.settings.seed).permutation(ends[-1])
            kept = np.split(ranks < max(1, round(self.settings.share * ends[-1])), ends[:-1])
            chosen.append(
                [ChosenRows(s, np.flatnonzero(k).tolist()) for s, k in zip(shards, kept, strict=True) if k.any()]
            )
        return chosen

    @property
    def frames(self) -> int:
        return sum(len(rows.among_true) for of_dataset in self.rows for rows in of_dataset)

    @property
    def samples(self) -> int | None:
        """None where the budget is a time."""
        return math.ceil(self.settings.epochs * self.frames) if self.settings.epochs else self.settings.samples

    @property
    def budget(self) -> tuple[float, str]:
        """With its unit."""
        return (self.samples, "samples") if self.samples else (60 * (self.settings.minutes or 0), "seconds")

    @property
    def key(self) -> str:
        """Equal for two plans that are the same training."""
        settings, start = self.settings, self.start.file.sha256 if self.start else None
        data = [([s.file.sha256 for s in d.training_shards(settings.with_dev)], weight) for d, weight in self.data]
        # A setting counts only where it is used, so a new one leaves the keys of stored checkpoints as they are.
        used = [
            (name, getattr(settings, name))
            for name in ("size", "ablation", "epochs", "samples")
            if getattr(settings, name)
        ]
        shares = [settings.share] if settings.share < 1 else []
        return content_key(self.name, data, start, settings.recipe, settings.minutes, settings.seed, *used, *shares)

    def checkpoints(self, store: Store) -> StoredCheckpoints:
        return StoredCheckpoints(store, self.key)


@dataclass(frozen=True)
class TrainedFiles:
    weights: StoredFile
    curves: StoredFile
    seconds: float = 0


def plan_training(store: Store, name: str, data: Sequence[str], settings: TrainingSettings) -> TrainingPlan:
    """Resolves every reference, so that a version committed during the run changes nothing."""
    check_model_name(name)
    if not data:
        raise InputError("Name at least one dataset to train on.")
    weighted = [(datasets(store).resolve(reference), weight) for reference, weight in map(split_weight, data)]
    for dataset, _ in weighted:
        if not dataset.training_shards(settings.with_dev):
            raise InputError(f"{dataset.reference} has no frames with a true body in its train split.")
    start = None if settings.start is None else pin_weights(store, settings.start)
    minutes = settings.minutes or (None if settings.epochs or settings.samples else DEFAULT_MINUTES)
    return TrainingPlan(
        name, weighted, start, settings.model_copy(update={"minutes": minutes} | _network(settings, start))
    )


def _network(settings: TrainingSettings, start: StoredWeights | None) -> dict[str, str | None]:
    asked = settings.model_dump(include={"recipe", "size", "ablation"}, exclude_none=True)
    if start:
        own = start.model.model_dump(include={"recipe", "size", "ablation"}) if start.model else {"recipe": "fast"}
        if other := [f"--{name} {value}" for name, value in asked.items() if own.get(name) != value]:
            network = start.model.network if start.model else "fast"
            raise InputError(
                f"{start.reference} is another network ({network}). "
                f"Leave out {other[0]}, or train a new model from scratch with `etch train`."
            )
        return dict(own)
    if settings.recipe == "paper":
        return {"size": settings.size or "full"}
    if settings.size or settings.ablation:
        raise InputError("--size and --ablation are for --recipe paper.")
    return {"recipe": "fast"}


def commit_model(store: Store, plan: TrainingPlan, trained: TrainedFiles, *, candidate: bool = False) -> ModelVersion:
    parent = plan.start.model if plan.start else None
    takes, scans = set(parent.seen_takes if parent else ()), seen_scans(store, parent)
    for (dataset, _), chosen in zip(plan.data, plan.rows, strict=True):
        kind = people_of(dataset)
        for rows in chosen:
            takes.add(Take(kind=kind, subject=rows.shard.subject, sequence=rows.shard.sequence))
            hashes = read_shard_columns(store, rows.shard.file, ["scan_hash", "faces_hash"])
            scans.update(rows.of(hashes)["scan_hash"].to_pylist())
    scans_file = store.add("seen", "\n".join(sorted(scans)).encode(), ".txt")
    model = models(store).commit(
        plan.name,
        lambda number, _: ModelVersion(
            name=plan.name,
            version=number,
            weights=trained.weights,
            recipe=str(plan.settings.recipe),
            size=plan.settings.size,
            ablation=plan.settings.ablation,
            minutes=plan.settings.minutes or round(trained.seconds / 60, 2),
            samples=plan.samples,
            frames=plan.frames,
            share=plan.settings.share,
            with_dev=plan.settings.with_dev or bool(parent and parent.with_dev),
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
