"""What preprocessing would do: the source's listing, and its shards with the finished ones marked."""

from collections.abc import Sequence
from dataclasses import dataclass

from etch_core.body.files import load_body_models
from etch_core.body.model import BodyModel
from etch_core.datasets.catalogue import open_source
from etch_core.datasets.planning import Recipe, ShardPlan, plan_shards
from etch_core.datasets.preparing import METHOD
from etch_core.datasets.probing import Probe, plan_probe
from etch_core.datasets.selection import Selection
from etch_core.datasets.settings import DatasetSettings
from etch_core.datasets.source import FrameRef, Source
from etch_core.errors import InputError
from etch_core.store.bodies import describe_body
from etch_core.store.files import Store
from etch_core.store.records import DatasetVersion, ShardSettings, SourceRecord
from etch_core.store.versions import datasets


@dataclass(frozen=True)
class Survey:
    source: Source
    record: SourceRecord
    models: Sequence[BodyModel]
    recipe: Recipe
    frames: Sequence[FrameRef]
    plans: Sequence[ShardPlan]
    last: DatasetVersion | None
    probe: Probe

    @property
    def unfinished(self) -> list[ShardPlan]:
        return [plan for plan in self.plans if not plan.is_done]

    @property
    def met_a_deadly_frame(self) -> bool:
        return any(plan.met_a_deadly_frame for plan in self.plans)


def survey_source(store: Store | None, name: str, settings: DatasetSettings, selection: Selection) -> Survey:
    """Writes nothing, and opens no scan. With no store, nothing counts as finished."""
    has_model = settings.body_model or settings.bodies or settings.kind == "synthetic"
    by_gender = load_body_models(settings.body_model) if has_model else {}
    source, models = open_source(settings), [by_gender[gender] for gender in sorted(by_gender)]
    listing = source.list_frames()
    if not listing.frames:
        raise InputError(f"Found no frames in {settings.source}. Is it the right folder, and is its drive mounted?")
    frames = selection.apply(listing.frames)
    probe = plan_probe(source, frames, models[0] if settings.kind == "etch" and models else None)
    recipe = Recipe(
        settings.kind, ShardSettings(points=settings.points, method=METHOD), tuple(map(describe_body, models))
    )
    last = datasets(store).latest(name) if store else None
    options = settings.model_dump(exclude={"kind", "source", "points", "max_bad_share"}, exclude_defaults=True)
    record = SourceRecord(
        kind=settings.kind,
        url=settings.source or "the generator",
        options={option: str(value) for option, value in options.items()},
        selection=selection.given(),
        protocol=listing.protocol,
        missing=tuple(listing.missing),
    )
    plans = plan_shards(frames, recipe, last, store.list("shards") if store else ())
    return Survey(source, record, models, recipe, frames, plans, last, probe)
