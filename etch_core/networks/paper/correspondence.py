"""Dense correspondence, for ablations C and D: a point names where it belongs on the open body at rest."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from jaxtyping import Float, Int

from etch_core.body.model import BodyModel, BodyParameters, open_body
from etch_core.fitting.dense import landmarks_of, pooled, with_even_places
from etch_core.fitting.markers import MarkerEstimates
from etch_core.fitting.nearest import nearest
from etch_core.fitting.solver import MarkerFit, fit_in_two_stages
from etch_core.networks.interface import Prediction
from etch_core.targets.field import TightnessField

Points = Float[np.ndarray, "points 3"]


@lru_cache(maxsize=4)
def rest_positions(model: BodyModel) -> Float[np.ndarray, "vertices 3"]:
    """Where the model's vertices lie on the open body, by the smooth warp that matches their landmarks."""
    from scipy.interpolate import RBFInterpolator  # Every fit would wait for this import.

    own, common = (body.landmarks.interpolate(body.template) for body in (model, open_body()))
    warp = RBFInterpolator(own, common[: len(own)], kernel="linear", smoothing=1e-6, degree=1)
    return np.asarray(warp(model.template), np.float32)


def fit_correspondences(rest: Points, inner: Points) -> MarkerFit:
    """Of the open body."""
    targets = pooled(_places(rest), inner, np.ones(len(inner)))
    return fit_in_two_stages(with_even_places(open_body()), targets)


def dense_prediction(local: Points, origin: Float[np.ndarray, "3"], rest: Points, tightness: Points) -> Prediction:
    """The markers are those of the open body that fits the correspondences, and as unsure as that fit is."""
    body, fit = open_body(), fit_correspondences(rest, local + tightness)
    landmarks = landmarks_of(body, fit.parameters) + origin

    def field() -> TightnessField:
        from etch_core.targets.ground_truth import closest_point_field  # A bare training host lacks its library.

        return replace(closest_point_field(body.rest_mesh, body.marker_vertices, rest), tightness=tightness)

    return Prediction(MarkerEstimates.isotropic(landmarks, float(np.nanmean(fit.residuals_m)) / 3**0.5), field)


def inward_normals(rest: Points, fit: BodyParameters) -> Points:
    """Of the fitted body, at each point's place. A scalar tightness has no direction but this one."""
    from etch_core.body.posing import pose_body  # A bare training host lacks its library.

    normals = pose_body(open_body(), fit).mesh.vertex_normals()
    return np.asarray(-with_even_places(open_body()).landmarks.interpolate(normals)[_places(rest)])


def _places(rest: Points) -> Int[np.ndarray, "points"]:
    return nearest(rest, with_even_places(open_body()).landmarks.interpolate(open_body().template))
