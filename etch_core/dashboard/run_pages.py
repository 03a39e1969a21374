"""The pages of one run: its report, its frames, and one frame in 3D."""

import numpy as np
from starlette.exceptions import HTTPException
from starlette.responses import HTMLResponse, Response

from etch_core.dashboard.scene import LAYERS, scene_figure
from etch_core.dashboard.visit import Visit
from etch_core.evaluation.runs import Run
from etch_core.evaluation.scores import ALL
from etch_core.reports.evaluation import listed, page_values, render_report, worst_first
from etch_core.reports.frame import FrameView
from etch_core.reports.summary import GROUPINGS, TITLES, Method, measured, members, methods, ranking_metric
from etch_core.reports.tables import FORMATS, Tables


def run_page(visit: Visit) -> Response:
    run = visit.run(visit.asked("run"))
    values = page_values(visit.store, run, _methods(visit, run), visit.choice("metric", TITLES))
    return visit.show("evaluation.html", baseline=visit.snapshot.baseline(run.evaluation), **values)


def report_file(visit: Visit) -> Response:
    run = visit.run(visit.asked("run"))
    return HTMLResponse(render_report(visit.store, run, Tables.of(run, _methods(visit, run))))


def tables_file(visit: Visit) -> Response:
    run, kind = visit.run(visit.asked("run")), FORMATS[str(visit.choice("format", FORMATS))]
    return Response(kind.write(Tables.of(run, _methods(visit, run))), media_type=kind.media_type)


def frames_page(visit: Visit) -> Response:
    run = visit.run(visit.asked("run"))
    metrics, by = measured(run.evaluation), visit.choice("by", GROUPINGS) or "subset"
    metric, groups = visit.choice("metric", TITLES) or ranking_metric(metrics), members(run.frames, by)
    group = visit.choice("group", groups)
    frames = run.frames.iloc[groups[group]] if group else run.frames
    frames = worst_first(frames[frames["frame_id"].str.contains(visit.asked("q"), case=False, regex=False)], metric)
    page = visit.page(frames.index.tolist())
    return visit.show(
        "frames.html",
        evaluation=run.evaluation,
        metric=metric,
        metrics=list(dict.fromkeys([*metrics, metric])),
        by=by,
        group=group or ALL * (by == "subset"),
        groups=list(groups),
        page=page,
        frames=listed(run.frames.iloc[page.rows]),
    )


def frame_page(visit: Visit) -> Response:
    run, number = _frame(visit)
    metric = ranking_metric(measured(run.evaluation))
    ranked = worst_first(run.frames, metric)["frame_key"]
    place, figure = ranked.index.get_loc(number), scene_figure(FrameView.read(visit.store, run, number))
    [frame], baseline = listed(run.frames.iloc[[number]]), visit.snapshot.baseline(run.evaluation)
    earlier = visit.run(baseline.id).frames if baseline else run.frames[:0]
    drawn = {layer for trace in figure["data"] for layer in trace["meta"]}
    return visit.show(
        "frame.html",
        evaluation=run.evaluation,
        frame=frame,
        values={name: frame[name] for name in TITLES if not np.isnan(frame[name])},
        baseline=baseline,
        before=next(iter(listed(earlier[earlier["frame_key"] == frame["frame_key"]])), None),
        metric=metric,
        place=place,
        ranked=ranked.tolist(),
        figure=figure,
        layers={name: layer for name, layer in LAYERS.items() if name in drawn},
    )


def picture_file(visit: Visit) -> Response:
    picture = FrameView.read(visit.store, *_frame(visit)).picture()
    return Response(picture, media_type="image/png", headers={"Cache-Control": "private, max-age=86400"})


def _frame(visit: Visit) -> tuple[Run, int]:
    run = visit.run(visit.asked("run"))
    if not len(found := np.flatnonzero(run.frames["frame_key"].astype(str) == visit.asked("frame"))):
        raise HTTPException(404, "This run has no such frame.")
    return run, int(found[0])


def _methods(visit: Visit, run: Run) -> list[Method]:
    return methods(run.evaluation, (entry.evaluation for entry in visit.snapshot.entries))
