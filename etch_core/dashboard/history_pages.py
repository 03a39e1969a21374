"""The pages that set runs beside each other."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

import numpy as np
import pandas as pd
from starlette.responses import RedirectResponse, Response

from etch_core.dashboard.catalogue import Entry
from etch_core.dashboard.charts import pairs_figure, trend_figure
from etch_core.dashboard.operation import InUse, exceeded_gap, failures
from etch_core.dashboard.trends import trend
from etch_core.dashboard.visit import Visit, readable
from etch_core.evaluation.comparison import Comparison, changes, pair_frames
from etch_core.evaluation.metrics import HIGHER_IS_BETTER, METRIC_TITLES
from etch_core.evaluation.runs import Run
from etch_core.reports.evaluation import is_lost, listed, worst_first
from etch_core.reports.rendering import url
from etch_core.reports.summary import SUBSET_TITLES, measured, members, ranking_metric
from etch_core.store.records import Evaluation
from etch_core.store.versions import attempts, models

_STANDINGS = 6
_BLAMED = 4
_RECENT = 8
_PAGE_SIZE = 20
_OVERVIEW_TREND = 30
_WINDOWS = ("10", "30", "100", "all")


@dataclass(frozen=True)
class Standing:
    """A model's newest run on a track, against the run before it."""

    evaluation: Evaluation
    baseline: Evaluation | None
    comparison: Comparison | None


def overview_page(visit: Visit) -> Response:
    entries = visit.snapshot.entries
    newest: dict[tuple[str, str], Evaluation] = {}
    for evaluation in (entry.evaluation for entry in entries if not entry.evaluation.predictions):
        newest.setdefault((evaluation.track, evaluation.model_name), evaluation)
    standings = [_standing(visit, evaluation) for evaluation in list(newest.values())[:_STANDINGS]]
    store, now, damaged = visit.store, datetime.now(UTC), dict(visit.snapshot.damaged)
    numbers = attempts(store).index()
    refreshes = readable(numbers, lambda name: attempts(store).read(name, numbers[name][-1]), damaged)
    names = filter(models(store).index, dict.fromkeys(standing.evaluation.model_name for standing in standings))
    in_use = readable(names, partial(InUse.read, store), damaged)
    values: dict[str, object] = {"recent": [entry.evaluation for entry in entries[:_RECENT]], "total": len(entries)}
    if standings:
        latest, run = standings[0], visit.run(standings[0].evaluation.id)
        metric = latest.comparison.metric if latest.comparison else ranking_metric(measured(run.evaluation))
        blamed = _blamed(visit.run((latest.baseline or run.evaluation).id), run, metric).query("harm > 0")
        track = _tracks(entries)[run.evaluation.track]
        course = trend(track[:_OVERVIEW_TREND], metric)
        moments = [entry.evaluation.created for entry in track if not entry.evaluation.predictions]
        # A refresh that finds nothing new leaves no run.
        moments += [last.created for name, last in refreshes.items() if name == run.evaluation.dataset_name]
        values |= {
            "usual_gap": exceeded_gap(moments, now),
            "metric": metric,
            "is_blame": len(blamed) > 0,
            "frames": listed((blamed if len(blamed) else worst_first(run.frames, metric)).head(_BLAMED)),
            "trend": course,
            "figure": trend_figure(course, 0),
        }
    values |= {"failures": failures(store, refreshes.values(), now), "unshown": len(newest) - len(standings)}
    return visit.show("overview.html", standings=standings, in_use=in_use, damaged=damaged, **values)


def runs_page(visit: Visit) -> Response:
    words = visit.asked("q").casefold().split()
    found = [
        evaluation
        for evaluation in (entry.evaluation for entry in visit.snapshot.entries)
        if all(word in f"{evaluation.model} {evaluation.dataset} {evaluation.track}".casefold() for word in words)
    ]
    return visit.show("runs.html", page=visit.page(found), damaged=visit.snapshot.damaged)


def trends_page(visit: Visit) -> Response:
    if not (tracks := _tracks(visit.snapshot.entries)):
        return visit.show("empty.html")
    track, window = visit.choice("track", tracks) or next(iter(tracks)), visit.choice("last", _WINDOWS) or "30"
    entries = tracks[track][: None if window == "all" else int(window)]
    present = {name for entry in entries for name in measured(entry.evaluation)}
    metric = visit.choice("metric", METRIC_TITLES) or ranking_metric(present)
    course = trend(entries, metric)
    page = visit.page(course.evaluations[::-1], _PAGE_SIZE)
    pairs = [(before, after) for after in page.rows if (before := visit.snapshot.baseline(after))]
    return visit.show(
        "trends.html",
        tracks=list(tracks),
        track=track,
        windows=_WINDOWS,
        window=window,
        metrics=[name for name in METRIC_TITLES if name in present],
        metric=metric,
        trend=course,
        page=page,
        steps=[(before, after, list(changes(before, after))) for before, after in pairs],
        left_out=len(entries) - len(course.evaluations),
        figures=[trend_figure(course, subset) for subset in range(len(SUBSET_TITLES))],
    )


def compare_page(visit: Visit) -> Response:
    evaluations = [entry.evaluation for entry in visit.snapshot.entries]
    if not evaluations:
        return visit.show("empty.html")
    after = visit.run(visit.asked("after") or evaluations[0].id)
    if not (visit.asked("before") and visit.asked("after")):
        # The address then names both runs, and so shows the same to whoever gets it later.
        before_id = visit.asked("before") or (visit.snapshot.baseline(after.evaluation) or evaluations[-1]).id
        return RedirectResponse(url("/compare", before=before_id, after=after.evaluation.id))
    before = visit.run(visit.asked("before"))
    comparison = visit.catalogue.compare(before, after, visit.choice("metric", METRIC_TITLES))
    subset, pairs = visit.choice("subset", SUBSET_TITLES) or "all", _blamed(before, after, comparison.metric)
    pairs = pairs.iloc[members(pairs, "subset")[subset]]
    page = visit.page(range(len(pairs)), _PAGE_SIZE)
    return visit.show(
        "compare.html",
        evaluations=evaluations,
        before=before.evaluation,
        after=after.evaluation,
        comparison=comparison,
        metrics=[name for name in measured(after.evaluation) if name in measured(before.evaluation)],
        subset=subset,
        page=page,
        frames=listed(pairs.iloc[list(page.rows)]),
        figure=pairs_figure(pairs, comparison.metric, after.evaluation.id),
    )


def _standing(visit: Visit, evaluation: Evaluation) -> Standing:
    baseline = visit.snapshot.baseline(evaluation)
    comparison = visit.catalogue.compare(visit.run(baseline.id), visit.run(evaluation.id), None) if baseline else None
    return Standing(evaluation, baseline, comparison)


def _blamed(before: Run, after: Run, metric: str) -> pd.DataFrame:
    """The shared frames by `harm`, which is how much worse each got. Newly failed or missing ones lead."""
    pairs = pair_frames(before, after)
    harm = (pairs[metric] - pairs[f"{metric}_before"]) * (-1 if metric in HIGHER_IS_BETTER else 1)
    newly_lost = is_lost(pairs) & ~is_lost(pairs.assign(status=pairs["status_before"]))
    return pairs.assign(harm=harm.mask(newly_lost, np.inf)).sort_values("harm", ascending=False, kind="stable")


def _tracks(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    tracks = defaultdict(list)
    for entry in entries:
        tracks[entry.evaluation.track].append(entry)
    return tracks
