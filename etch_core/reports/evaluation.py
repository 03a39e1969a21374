"""An evaluation as a page: in the dashboard, or as one HTML file that loads nothing from outside.

The file shows bodies as pictures, never as arrays, since a body model may be licensed.
"""

import base64
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from etch_core.errors import InputError
from etch_core.evaluation.metrics import HIGHER_IS_BETTER, PART_TITLES
from etch_core.evaluation.published import SOURCE
from etch_core.evaluation.runs import Run, read_run
from etch_core.evaluation.scores import SUBSETS
from etch_core.evaluation.statistics import ENOUGH_SUBJECTS, Clusters
from etch_core.reports.frame import FrameView
from etch_core.reports.rendering import render
from etch_core.reports.summary import GROUPINGS, Method, measured, measured_parts, methods, ranking_metric, summarise
from etch_core.reports.tables import FORMATS, Tables
from etch_core.store.files import Store
from etch_core.store.records import Evaluation, Traits
from etch_core.store.versions import datasets, models

_BARS = 40
_WORST = 8


def write_report(store: Store, evaluation: Evaluation) -> None:
    """Stores the HTML file and the tables."""
    run, others = read_run(store, evaluation), []
    for path in store.list("evaluations"):
        with suppress(InputError):  # The dashboard names a damaged run. It must not cost this one its report.
            others.append(store.read_record(path, Evaluation))
    tables = Tables.of(run, methods(evaluation, others))
    for suffix, kind in FORMATS.items():
        store.create(evaluation.table_paths[suffix], kind.write(tables).encode())
    store.create(evaluation.report_path, render_report(store, run, tables).encode())


def render_report(store: Store, run: Run, tables: Tables) -> str:
    def embedded(media_type: str, data: bytes) -> str:
        return f"data:{media_type};base64,{base64.b64encode(data).decode()}"

    page = page_values(store, run, tables.methods, None)
    return render(
        "evaluation.html",
        live=False,
        downloads={suffix: embedded(kind.media_type, kind.write(tables).encode()) for suffix, kind in FORMATS.items()},
        pictures={
            frame["frame_key"]: embedded("image/png", FrameView.read(store, run, frame["number"]).picture())
            for frame in page["pictured"].values()
        },
        **page,
    )


def page_values(store: Store, run: Run, peers: Sequence[Method], metric: str | None) -> dict[str, Any]:
    evaluation, frames = run.evaluation, run.frames
    metrics, parts = measured(evaluation), measured_parts(run)
    metric = metric or ranking_metric(metrics)
    ranked = worst_first(frames, metric).dropna(subset=metric)
    places = {"Best": len(ranked) - 1, "Median": len(ranked) // 2, "Worst": 0} if len(ranked) else {}
    subsets = summarise(run, "subset", list(dict.fromkeys([metric, *metrics, *parts])))
    # The few worst frames share the last bar, so that they do not squeeze the rest.
    top = max(0.1, float(np.quantile(ranked[metric], 0.995, method="higher"))) if len(ranked) else 1
    counts, edges = np.histogram(ranked[metric].clip(upper=top), _BARS, (0, top))
    unit, groups = Clusters.of(frames, evaluation.split_by_subject).among(np.flatnonzero(frames["status"] == "scored"))
    dataset = model = None
    # The scores stand even if these records are lost.
    with suppress(InputError):
        dataset = datasets(store).resolve(evaluation.dataset)
    with suppress(InputError):
        model = models(store).resolve(evaluation.model) if "@" in evaluation.model else None
    return {
        "evaluation": evaluation,
        "dataset": dataset,
        "model": model,
        "metric": metric,
        "metrics": metrics,
        "parts": {name: PART_TITLES[name] for name in parts},
        "subsets": subsets,
        "definitions": _definitions(dataset.subset_thresholds if dataset else None),
        "breakdowns": {by: found for by in GROUPINGS[1:] if (found := summarise(run, by, [metric]))},
        "methods": peers,
        "published_source": SOURCE,
        "formats": FORMATS,
        "unit": unit,
        "groups": len(np.unique(groups)),
        "enough_subjects": ENOUGH_SUBJECTS,
        "counts": counts.tolist(),
        "edges": edges.tolist(),
        "pictured": {title: listed(ranked.iloc[[place]])[0] for title, place in places.items()},
        "worst": listed(ranked.head(_WORST)),
        "lost": frames.loc[is_lost(frames), ["frame_id", "frame_key", "status", "message"]].to_dict("records"),
        "frame_ids": frames["frame_id"].tolist(),
    }


def is_lost(frames: pd.DataFrame) -> pd.Series:
    return frames["status"].isin(("failed", "missing"))


def worst_first(frames: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Failed and missing frames lead, and those without the metric come last."""
    badness = frames[metric] * (-1 if metric in HIGHER_IS_BETTER else 1)
    return frames.loc[badness.mask(is_lost(frames), np.inf).sort_values(ascending=False, kind="stable").index]


def listed(frames: pd.DataFrame) -> list[dict[str, Any]]:
    """For templates. `number` is the frame's row in its run."""
    return list(frames.assign(number=frames.index).to_dict("records"))


def _definitions(thresholds: Traits | None) -> Mapping[str, str]:
    return {
        name: subset.definition.format(getattr(thresholds, subset.trait))
        for name, subset in SUBSETS.items()
        if thresholds
    }
