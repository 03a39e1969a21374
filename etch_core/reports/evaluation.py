"""An evaluation as one HTML file that loads nothing from outside. It shows bodies as pictures, never as arrays."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass

import jinja2
import numpy as np
import pandas as pd

from etch_core.body.model import BodyParameters
from etch_core.body.posing import pose_body
from etch_core.datasets.rows import to_rows
from etch_core.evaluation.metrics import METRIC_TITLES
from etch_core.evaluation.planning import EvaluationPlan
from etch_core.evaluation.scores import ALL, SUBSETS, by_subset, score
from etch_core.mesh import Mesh
from etch_core.reports.picture import picture_png
from etch_core.store.bodies import load_body
from etch_core.store.files import Store
from etch_core.store.records import Evaluation, Score
from etch_core.store.tables import from_parquet, read_table

_TITLES = METRIC_TITLES | {"marker_residual_cm": "Marker residual (cm)"}
# The first of these that any frame has orders the frames.
_RANKINGS = ("v2v_cm", "surface_distance_cm", "marker_residual_cm")
_BARS = 30


@dataclass(frozen=True)
class Group:
    title: str
    note: str
    score: Score
    median: float
    tail: float
    """The 95th percentile of the ranking metric."""


@dataclass(frozen=True)
class Picture:
    title: str
    frame_id: str
    value: float
    png_base64: str


def render_report(store: Store, plan: EvaluationPlan, evaluation: Evaluation) -> str:
    frames = from_parquet(store.read(evaluation.metrics_path)).to_pandas()
    ranking = next((name for name in _RANKINGS if frames[name].notna().any()), _RANKINGS[0])
    ranked = frames.dropna(subset=ranking).sort_values(ranking, kind="stable")

    def group(title: str, note: str, members: pd.DataFrame) -> Group:
        return Group(title, note, score(members), members[ranking].median(), members[ranking].quantile(0.95))

    subsets, thresholds = by_subset(frames), plan.dataset.subset_thresholds
    subset_groups = [
        group(subset.title, subset.definition.format(getattr(thresholds, subset.trait)), subsets[name])
        for name, subset in SUBSETS.items()
        if thresholds
    ]
    subject_groups = [
        group(subject, "seen in training" if subject in evaluation.seen_subjects else "", members)
        for subject, members in frames.groupby("subject")
    ]
    counts, edges = np.histogram(ranked[ranking], _BARS, (0, max([0.1, *ranked[ranking]])))
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("etch_core.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["figure"] = lambda value: "\N{EN DASH}" if pd.isna(value) else f"{value:.2f}"
    templates.filters["grouped"] = "{:,}".format
    return templates.get_template("evaluation.html").render(
        evaluation=evaluation,
        dataset=plan.dataset,
        model=plan.weights.model,
        overall=evaluation.scores[ALL],
        metrics={name: title for name, title in METRIC_TITLES.items() if frames[name].notna().any()},
        ranking=_TITLES[ranking],
        subsets=[group("All frames", "", frames), *subset_groups],
        subjects=subject_groups,
        counts=counts.tolist(),
        edges=edges.tolist(),
        pictures=list(_pictures(store, plan, ranked, ranking)),
        failed=frames.loc[frames["status"] == "failed", ["frame_id", "message"]].to_numpy().tolist(),
        frame_ids=frames["frame_id"].tolist(),
    )


def _pictures(store: Store, plan: EvaluationPlan, ranked: pd.DataFrame, ranking: str) -> Iterator[Picture]:
    places = {"Best": 0, "Median": len(ranked) // 2, "Worst": len(ranked) - 1} if len(ranked) else {}
    for title, place in places.items():
        frame = ranked.iloc[place]
        shard = next(job.inference.shard for job in plan.jobs if frame.frame_id in job.inference.frame_ids)
        row = next(row for row in to_rows(read_table(store, shard)) if row.frame_id == frame.frame_id)
        model = load_body(store, plan.body_for_gender[row.gender])
        body = pose_body(model, BodyParameters(frame.betas, frame.pose.reshape(-1, 3), frame.transl - row.origin))
        png = picture_png(Mesh(row.points.astype(np.float64), np.empty((0, 3), np.int64)), body.mesh, body.joints)
        yield Picture(title, frame.frame_id, frame[ranking], base64.b64encode(png).decode())
