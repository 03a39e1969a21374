"""The numbers of a report: each group of frames with its counts and spreads, and the methods beside this one."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from etch_core.evaluation.comparison import changed_settings
from etch_core.evaluation.metrics import METRIC_TITLES, PART_TITLES
from etch_core.evaluation.published import PUBLISHED
from etch_core.evaluation.runs import Run
from etch_core.evaluation.scores import ALL, SUBSETS
from etch_core.evaluation.statistics import Clusters, estimate
from etch_core.store.records import Evaluation, Score

TITLES = METRIC_TITLES | {name: f"{title} (cm)" for name, title in PART_TITLES.items()}
SUBSET_TITLES = {ALL: "All frames"} | {name: subset.title for name, subset in SUBSETS.items()}
GROUPINGS = ("subset", "list", "subject", "outfit", "gender", "tag")
_RANKINGS = ("v2v_cm", "surface_distance_cm", "marker_residual_cm")


@dataclass(frozen=True)
class Spread:
    count: int
    mean: float | None
    low: float | None
    """With `high`, the 95% interval of the mean."""
    high: float | None
    median: float | None
    p5: float | None
    p95: float | None


@dataclass(frozen=True)
class Group:
    by: str
    name: str
    frames: int
    failed: int
    missing: int
    scored: int
    spreads: Mapping[str, Spread]

    @property
    def title(self) -> str:
        return SUBSET_TITLES[self.name] if self.by == "subset" else self.name


@dataclass(frozen=True)
class Method:
    name: str
    means: Mapping[str, float | None]
    evaluation: Evaluation | None
    """None for a published figure."""
    note: str

    @property
    def score(self) -> Score | None:
        return self.evaluation.scores[ALL] if self.evaluation else None


def measured(evaluation: Evaluation) -> list[str]:
    return [name for name in METRIC_TITLES if evaluation.scores[ALL].means.get(name) is not None]


def measured_parts(run: Run) -> list[str]:
    return [name for name in PART_TITLES if run.frames[name].notna().any()]


def ranking_metric(available: Collection[str]) -> str:
    return next((name for name in _RANKINGS if name in available), _RANKINGS[0])


def members(frames: pd.DataFrame, by: str) -> dict[str, Int[np.ndarray, "members"]]:
    """The row numbers of each group. A frame may have several tags and be on several lists."""
    if by == "subset":
        return {ALL: np.arange(len(frames))} | {name: np.flatnonzero(frames[name]) for name in SUBSETS}
    names = frames[f"{by}s"].explode() if by in ("tag", "list") else frames[by]
    return {name: names.index.to_numpy()[rows] for name, rows in sorted(names.groupby(names).indices.items()) if name}


def summarise(run: Run, by: str, metrics: Sequence[str]) -> list[Group]:
    frames = run.frames
    clusters = Clusters.of(frames, run.evaluation.split_by_subject)
    values = {name: frames[name].to_numpy(np.float64) for name in metrics}
    failed, missing, scored = ((frames["status"] == status).to_numpy() for status in ("failed", "missing", "scored"))
    return [
        Group(
            by,
            name,
            len(rows),
            int(failed[rows].sum()),
            int(missing[rows].sum()),
            int(scored[rows].sum()),
            {metric: _spread(values[metric], rows, clusters) for metric in metrics},
        )
        for name, rows in members(frames, by).items()
    ]


def methods(evaluation: Evaluation, others: Iterable[Evaluation]) -> list[Method]:
    """This run, and the newest of each other model or method on exactly these frames. Then what is published."""
    newest = {
        other.model_name: other
        for other in [*sorted(others, key=lambda other: other.created), evaluation]
        if (other.dataset, other.track) == (evaluation.dataset, evaluation.track)
    }
    ranking = ranking_metric(measured(evaluation))

    def method(run: Evaluation) -> Method:
        settings = [text.partition(":")[0] for text in changed_settings(evaluation.protocol, run.protocol)]
        notes = ["from its output files"] * bool(run.predictions) + [f"other {name}" for name in settings]
        seen = [f"trained on {run.seen_sequences:,} of these sequences"] * bool(run.seen_sequences)
        return Method(run.model, run.scores[ALL].means, run, ", ".join(seen + notes))

    def rank(method: Method) -> float:
        return np.inf if (mean := method.means.get(ranking)) is None else mean

    published = PUBLISHED[evaluation.benchmark] if evaluation.benchmark else {}
    note = "published" + ", for the whole split" * evaluation.partial_split
    return sorted(map(method, newest.values()), key=rank) + [
        Method(name, {"v2v_cm": v2v_cm, "mpjpe_cm": mpjpe_cm}, None, note)
        for name, (v2v_cm, mpjpe_cm) in published.items()
    ]


def _spread(values: Float[np.ndarray, "frames"], rows: Int[np.ndarray, "members"], clusters: Clusters) -> Spread:
    rows = rows[~np.isnan(values[rows])]
    if not len(known := values[rows]):
        return Spread(0, None, None, None, None, None, None)
    mean = estimate(known, clusters.among(rows)[1])
    # No metric is ever below zero.
    low, high = (max(0.0, mean.interval[0]), mean.interval[1]) if mean.interval else (None, None)
    median, p5, p95 = np.quantile(known, [0.5, 0.05, 0.95]).tolist()
    return Spread(len(known), mean.mean, low, high, median, p5, p95)
