"""A frame in 3D, upright and facing the viewer. A trace is shown while all the layers in its `meta` are on."""

import numpy as np
from jaxtyping import Float

from etch_core.dashboard.charts import Figure, packed
from etch_core.evaluation.inference import KEPT_VECTORS
from etch_core.evaluation.metrics import vertex_errors_cm
from etch_core.mesh import Mesh
from etch_core.reports.frame import FrameView
from etch_core.reports.picture import upright_axes

# Each layer's title, its colour, and whether it starts on.
LAYERS = {
    "scan": ("Scan", "#7d8597", True),
    "fitted": ("Fitted body", "#7f9bf0", True),
    "errors": ("Error colours", "#e0434f", True),
    "truth": ("True body", "#3ec48f", False),
    "markers": ("Predicted markers", "#8b3fd1", False),
    "true-markers": ("True markers", "#0c7a4d", False),
    "tightness": ("Predicted tightness", "#e8791a", False),
    "true-tightness": ("True tightness", "#12a594", False),
}
_HEAT = [[0, "#c9d8f5"], [0.3, "#f6e7a1"], [0.6, "#f39b4b"], [1, "#c4162a"]]
# Fixed, so that a colour means the same in every frame.
_HOTTEST_CM = 6
_MOST_POINTS = 20_000


def scene_figure(view: FrameView) -> Figure:
    points, fit, truth = view.row.points[:_MOST_POINTS], view.fit, view.row.truth
    left, up, forward = upright_axes(view.joints)
    axes, centre = np.array([left, -forward, up]), np.median(points, axis=0)

    def trace(layer: str, positions: Float[np.ndarray, "points 3"]) -> Figure:
        columns = dict(zip("xyz", map(packed, axes @ (positions - centre).T), strict=True))
        return columns | {"type": "scatter3d", "meta": [layer], "hoverinfo": "skip"}

    def dots(layer: str, positions: Float[np.ndarray, "points 3"], size: float) -> Figure:
        return trace(layer, positions) | {"mode": "markers", "marker": {"size": size, "color": LAYERS[layer][1]}}

    def surface(layer: str, mesh: Mesh) -> Figure:
        corners = {name: packed(column, "u4") for name, column in zip("ijk", mesh.faces.T, strict=True)}
        # Plotly's default thresholds would take faces as small as ours for degenerate, and leave them unlit.
        lighting = {
            "ambient": 0.55,
            "diffuse": 0.6,
            "specular": 0.08,
            "facenormalsepsilon": 0,
            "vertexnormalsepsilon": 0,
        }
        look = {"type": "mesh3d", "color": LAYERS[layer][1], "lighting": lighting}
        return trace(layer, mesh.vertices) | corners | look | {"lightposition": {"x": -1e4, "y": 1e4, "z": 1e3}}

    def vectors(layer: str, tightness: Float[np.ndarray, "points 3"]) -> Figure:
        starts = points[: len(tightness)]
        broken_line = np.stack([starts, starts + tightness, np.full_like(starts, np.nan)], axis=1).reshape(-1, 3)
        return trace(layer, broken_line) | {"mode": "lines", "line": {"width": 3, "color": LAYERS[layer][1]}}

    traces = [dots("scan", points, 1.3)]
    if fit.mesh:
        traces.append(surface("fitted", fit.mesh) | {"meta": ["fitted", "!errors"]})
    if fit.mesh and view.true_mesh:
        heat = {"intensity": packed(vertex_errors_cm(fit.mesh, view.true_mesh)), "cmin": 0, "cmax": _HOTTEST_CM}
        bar = {"title": {"text": "cm"}, "thickness": 10, "len": 0.45, "outlinewidth": 0, "x": 0.98, "xanchor": "right"}
        hover = {"hoverinfo": "all", "hovertemplate": "%{intensity:.2f} cm<extra></extra>"}
        look = {"meta": ["fitted", "errors"], "colorscale": _HEAT, "colorbar": bar}
        traces.append(surface("fitted", fit.mesh) | heat | hover | look)
    if fit.markers is not None:
        traces.append(dots("markers", fit.markers, 4))
    if fit.tightness is not None:
        traces.append(vectors("tightness", fit.tightness))
    if truth and view.true_mesh:
        traces += [
            surface("truth", view.true_mesh) | {"opacity": 0.45},
            dots("true-markers", truth.markers, 4),
            vectors("true-tightness", truth.tightness[:KEPT_VECTORS]),
        ]
    # A fixed cube keeps the scale true, and the view still as layers come and go.
    shown = [points, *([fit.mesh.vertices] if fit.mesh else [])]
    reach = float(np.abs((np.concatenate(shown) - centre) @ axes.T).max()) + 0.05
    axis = {"visible": False, "showspikes": False, "range": [-reach, reach]}
    scene = {"aspectmode": "cube", "camera": {"eye": {"x": 0.45, "y": -1.2, "z": 0.1}}}
    layout = {"scene": scene | dict.fromkeys(("xaxis", "yaxis", "zaxis"), axis), "uirevision": "kept"}
    return {"data": traces, "layout": layout | {"showlegend": False, "margin": dict.fromkeys("lrtb", 0)}}
