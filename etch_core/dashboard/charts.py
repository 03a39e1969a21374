"""Figures for plotly.js, as plain JSON. The browser adds the theme. A point's `customdata` is where a click leads."""

import base64
import html
from collections import defaultdict
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from etch_core.dashboard.trends import Trend

Figure = dict[str, Any]
COLOURS = ("#5563e8", "#12a594", "#e8913a", "#b45fd8", "#3aa0e8", "#8a9a2b", "#d85f9b", "#7d8597")
_RED, _GREEN, _GREY = "#e0434f", "#18a36c", "#98a1b6"
_MOST_MARKERS = 60


def packed(values: ArrayLike, dtype: str = "f4") -> dict[str, str]:
    return {"dtype": dtype, "bdata": base64.b64encode(np.asarray(values, f"<{dtype}").tobytes()).decode()}


def as_text(name: str) -> str:
    """Plotly reads some HTML in its labels."""
    return html.escape(name, quote=False)


def trend_figure(trend: Trend, subset: int) -> Figure:
    """A line for each model. A red ring marks a run that lost some of the frames."""
    left_out = {"failed or missing": trend.lost[:, subset], "without this metric": trend.unmeasured[:, subset]}
    runs = defaultdict(list)
    for number, evaluation in enumerate(trend.evaluations):
        runs[evaluation.model_name].append(number)

    def points(numbers: list[int]) -> Figure:
        evaluations = [trend.evaluations[number] for number in numbers]
        return {
            "x": [evaluation.created.isoformat() for evaluation in evaluations],
            "y": packed(trend.means[numbers, subset]),
            "text": [
                as_text(f"{evaluation.model} on {evaluation.dataset}")
                + "".join(f"<br>{counts[number]} {cause}" for cause, counts in left_out.items() if counts[number])
                for evaluation, number in zip(evaluations, numbers, strict=True)
            ],
            "customdata": [f"/runs/{evaluation.id}" for evaluation in evaluations],
            "hovertemplate": "<b>%{y:.3f}</b><br>%{text}<extra></extra>",
        }

    lines = [
        points(numbers)
        | {
            "name": as_text(name),
            "mode": "lines+markers",
            "line": {"color": colour, "width": 2},
            "marker": {"size": 6 if len(numbers) < _MOST_MARKERS else 2},
        }
        for (name, numbers), colour in zip(runs.items(), cycle(COLOURS))
    ]
    if lossy := np.flatnonzero(sum(left_out.values())).tolist():
        ring = {"symbol": "circle-open", "size": 12, "color": _RED, "line": {"width": 1.5}}
        lines.append(points(lossy) | {"name": "mean lacks some frames", "mode": "markers", "marker": ring})
    return {"data": lines, "layout": {"showlegend": len(lines) <= len(COLOURS), "xaxis": {"showgrid": False}}}


def pairs_figure(pairs: pd.DataFrame, metric: str, after_id: str) -> Figure:
    """Each frame's earlier value against its later one. `harm` is above zero where it got worse."""
    pairs = pairs.dropna(subset=[metric, f"{metric}_before"])
    before, after = pairs[f"{metric}_before"], pairs[metric]
    ends = [before.min(), before.max()] if len(pairs) else [0, 1]
    dots = {
        "x": packed(before),
        "y": packed(after),
        "text": [as_text(name) for name in pairs["frame_id"]],
        "customdata": [f"/runs/{after_id}/frames/{key}" for key in pairs["frame_key"]],
        "hovertemplate": "%{x:.3f} → <b>%{y:.3f}</b><br>%{text}<extra></extra>",
        "mode": "markers",
        "marker": {
            "size": 6,
            "opacity": 0.7,
            "color": packed(pairs["harm"] / before.clip(lower=1e-6)),
            "colorscale": [[0, _GREEN], [0.5, _GREY], [1, _RED]],
            "cmin": -0.25,
            "cmax": 0.25,
        },
    }
    level = {"x": packed(ends), "y": packed(ends), "mode": "lines", "hoverinfo": "skip"}
    return {
        "data": [level | {"line": {"color": _GREY, "width": 1, "dash": "dot"}}, dots],
        "layout": {"showlegend": False, "xaxis": {"title": {"text": "Before"}}, "yaxis": {"title": {"text": "After"}}},
    }


def curve_figures(curves: dict[str, pd.DataFrame]) -> dict[str, Figure]:
    """A figure for each column of the first model's curve, with a line for each model that has it."""
    figures = {}
    for column in next(iter(curves.values())).columns.difference(["step", "samples", "seconds"], sort=False):
        scale, unit = (100, " (cm)") if column.endswith("_m") else (1, "")
        lines = [
            {
                "x": packed(curve["step"]),
                "y": packed(scale * curve[column]),
                "name": as_text(name),
                "mode": "lines" if len(curve) > 1 else "markers",
                "line": {"color": colour, "width": 2},
                "hovertemplate": "<b>%{y:.3f}</b> at step %{x}",
            }
            for (name, curve), colour in zip(curves.items(), cycle(COLOURS))
            if column in curve
        ]
        title = column.removesuffix("_m").replace("_", " ").capitalize() + unit
        figures[title] = {"data": lines, "layout": {"showlegend": True, "xaxis": {"title": {"text": "Step"}}}}
    return figures
