"""A study is a list of variants. Each is trained and scored on each dataset, once for each of its seeds."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from etch_core.datasets.selection import Selection
from etch_core.errors import InputError
from etch_core.evaluation.planning import list_frames, plan_frames
from etch_core.evaluation.settings import PAPER_PROTOCOL, EvaluationSettings
from etch_core.store.files import Store
from etch_core.store.lineage import TrainingPlan, TrainingSettings, plan_training
from etch_core.store.models import pin_weights
from etch_core.store.references import SHIPPED
from etch_core.store.versions import datasets

SHIPPED_STUDIES = {
    path.stem: path for path in sorted((Path(__file__).parents[1] / "assets" / "studies").glob("*.toml"))
}
Seeds = Annotated[int, Field(ge=1, le=100)]


class Variant(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    name: str
    """Its row in the table."""
    training: TrainingSettings | None = None
    """How to train it."""
    model: str | None = None
    """A reference to score as it is, in place of a training."""
    evaluation: EvaluationSettings = PAPER_PROTOCOL
    """How to score it."""
    seeds: Seeds = 1
    """How many, counting up from the training's own."""
    against: str | None = None
    """The variant to compare it with. By default the first."""

    @field_validator("name")
    @classmethod
    def _stays_text_in_any_table(cls, name: str) -> str:
        if not re.fullmatch(r"[^\W_]([^\W_]|[ %+,.()-]){0,59}", unicodedata.normalize("NFC", name)):
            raise InputError(f"Rename {name!r}: up to 60 letters, digits and, after the first, spaces and %+,.()-")
        return name

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.training is None) == (self.model is None):
            raise InputError(f"Give the variant {self.name} either a training or a model.")
        trained_on = {"train", *["dev"] * self.training.with_dev} if self.training else set()
        if trained_on & set(self.evaluation.split) and not self.evaluation.allow_seen:
            raise InputError(f"The variant {self.name} would be scored on a split that it trains on. Score it on val.")
        return self


class Study(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    variants: tuple[Variant, ...] = Field(min_length=1, max_length=200)
    """In the order of the table."""

    @model_validator(mode="after")
    def _names_are_clear(self) -> Self:
        names = [variant.name for variant in self.variants]
        for variant in self.variants:
            if names.count(variant.name) > 1:
                raise InputError(f"Two variants are named {variant.name}. Rename one.")
            if variant.against not in (None, *names):
                raise InputError(f"{variant.name} is set against {variant.against!r}, which is no variant.")
        return self


@dataclass(frozen=True)
class Trial:
    variant: Variant
    dataset: str
    model: str
    training: TrainingPlan | None


def plan_trials(
    store: Store, study: Study, data: Sequence[str], seeds: int | None, selection: Selection
) -> list[Trial]:
    """A model is named by its training, so a rerun, or another study with the same variant, finds it again."""
    if not data:
        raise InputError("Name at least one dataset for the study.")
    trials = []
    for dataset in {found.reference: found for found in map(datasets(store).resolve, data)}.values():
        # Now, and not after days of training.
        for settings in {
            variant.evaluation.model_dump_json(): variant.evaluation for variant in study.variants
        }.values():
            frames = selection.apply(list_frames(store, dataset, settings))
            plan_frames(store, dataset, pin_weights(store, SHIPPED), settings, selection, frames)
        for variant in study.variants:
            if not (training := variant.training):
                trials.append(Trial(variant, dataset.reference, pin_weights(store, str(variant.model)).reference, None))
                continue
            for seed in range(training.seed, training.seed + (seeds or variant.seeds)):
                plan = plan_training(store, "study", [dataset.reference], training.model_copy(update={"seed": seed}))
                network = "-".join(filter(None, [plan.settings.recipe, plan.settings.ablation]))
                batch = f"-x{training.processes}" * (training.processes > 1)
                plan = replace(plan, name=f"{dataset.name[:60]}-{network}-{plan.key[:12]}{batch}")
                trials.append(Trial(variant, dataset.reference, f"{plan.name}@1", plan))
    return trials
