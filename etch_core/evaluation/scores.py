"""From the fits of all shards to one table of frames, its subsets, and their means."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from etch_core.evaluation.deviations import deviations, gaps
from etch_core.evaluation.metrics import METRIC_TITLES
from etch_core.evaluation.planning import EvaluationPlan
from etch_core.evaluation.published import benchmark_of
from etch_core.evaluation.results import METRICS_SCHEMA
from etch_core.store.damage import REDO, naming_damage
from etch_core.store.files import Store
from etch_core.store.records import Evaluation, Score, Traits
from etch_core.store.tables import read_columns, to_parquet

ALL = "all"


@dataclass(frozen=True)
class Subset:
    title: str
    trait: str
    definition: str
    """Takes the threshold."""


SUBSETS = {
    "loose_garments": Subset(
        "Loose garments", "looseness_cm", "Cloth lies {:.1f} cm or more from the skin, on average."
    ),
    "extreme_shapes": Subset(
        "Extreme shapes",
        "shape_distance",
        "Limb length and build lie {:.1f} or more standard deviations from those of a typical adult.",
    ),
    "challenging_poses": Subset(
        "Challenging poses",
        "pose_angle_deg",
        "The limbs point {:.0f}° or more away from hanging along the trunk, on average.",
    ),
}


def score_evaluation(store: Store, plan: EvaluationPlan) -> Evaluation:
    """Stores the per-frame metrics. The record that it returns is not stored yet."""
    fits = pa.concat_tables(_read_fits(store, path) for path in plan.fit_files)
    lists = [[own.name for own in plan.id_lists if name in own.frame_ids] for name in fits["frame_id"].to_pylist()]
    table = _with_subsets(fits, plan.dataset.subset_thresholds)
    table = table.append_column("lists", pa.array(lists, pa.list_(pa.string())))
    evaluation = Evaluation(
        id=plan.id,
        dataset=plan.dataset.reference,
        model=plan.weights.reference,
        weights=plan.weights.file,
        protocol=plan.protocol,
        deviations=tuple(deviations(plan)),
        partial_split=any(gaps(plan)),
        subjects=tuple(plan.subjects),
        seen_subjects=tuple(plan.seen_subjects),
        seen_sequences=len(plan.seen_sequences),
        scores={name: score(frames) for name, frames in by_subset(table.to_pandas()).items()},
        work=(*(job.inference.path for job in plan.jobs), *plan.fit_files),
        predictions=plan.scoring[0].url if plan.scoring else None,
        benchmark=benchmark_of(plan.dataset, plan.protocol),
        notes=tuple(_notes(plan)),
        split_by_subject=set(plan.subjects).isdisjoint(
            shard.subject for shard in plan.dataset.shards if shard.split not in plan.protocol.splits
        ),
    )
    origin = evaluation.model_dump_json(include={"format", "code", "dataset", "model", "weights", "protocol"})
    store.create(evaluation.metrics_path, to_parquet(table.replace_schema_metadata({"etch_evaluation": origin})))
    return evaluation


def by_subset(frames: pd.DataFrame) -> dict[str, pd.DataFrame]:
    return {ALL: frames} | {name: frames[frames[name]] for name in SUBSETS}


def score(frames: pd.DataFrame) -> Score:
    means = frames[list(METRIC_TITLES)].mean()
    return Score(
        frames=len(frames),
        failed=int((frames["status"] == "failed").sum()),
        missing=int((frames["status"] == "missing").sum()),
        scored=int((frames["status"] == "scored").sum()),
        means={name: None if pd.isna(mean) else float(mean) for name, mean in means.items()},
        counts={name: int(frames[name].count()) for name in METRIC_TITLES},
    )


def coverage(count: int | None, scored: int) -> str:
    """What must stand beside a mean that lacks some scored frames, as V2V lacks those of another topology."""
    return f"{count:,} of {scored:,} scored frames" if count and count < scored else ""


def _read_fits(store: Store, path: str) -> pa.Table:
    with naming_damage(store, path, REDO):
        return read_columns(store, path, METRICS_SCHEMA.names)


def _notes(plan: EvaluationPlan) -> Iterator[str]:
    for job in plan.scoring[:1]:
        if job.coordinates.units != "m":
            yield f"The predictions are in {job.coordinates.units}, and were converted to metres."
        if job.coordinates.lacks_transl:
            yield "The predictions are for scans from which the true transl was subtracted, so it was added back."
    for listed in plan.id_lists:
        if unknown := listed.unknown:
            yield f"Lines of {listed.name} that name no evaluated frame: {len(unknown):,}, such as {unknown[0]!r}."


def _with_subsets(fits: pa.Table, thresholds: Traits | None) -> pa.Table:
    for name, subset in SUBSETS.items():
        threshold = getattr(thresholds, subset.trait, float("inf"))
        fits = fits.append_column(name, pc.greater_equal(fits[subset.trait], threshold).fill_null(False))
    return fits
