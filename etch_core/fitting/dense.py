"""Fits to many points at once: each is matched to a place on the skin, and a place aims at the mean of its points."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from jaxtyping import Float, Int

from etch_core.body.model import BodyModel, BodyParameters
from etch_core.fitting.descent import FixedSteps
from etch_core.fitting.markers import MarkerEstimates
from etch_core.fitting.nearest import MAX_CANDIDATES, nearest
from etch_core.fitting.rig import landmark_rig, pose_rig
from etch_core.fitting.solver import BODY, fit_markers
from etch_core.mesh import SurfacePoints
from etch_core.networks.fast.patches import coordinate_rows, farthest_points

PLACES = 1024
_CHAMFER_ROUNDS = 20
_CHAMFER_STEP = FixedSteps(1.0, 0.01)


@lru_cache(maxsize=4)
def with_even_places(model: BodyModel) -> BodyModel:
    """The model with vertices about 4 cm apart as its landmarks."""
    vertices = farthest_points(coordinate_rows(model.template), len(model.template), PLACES)
    return replace(model, landmarks=SurfacePoints.at_vertices(vertices))


def pooled(
    places: Int[np.ndarray, "matches"], points: Float[np.ndarray, "matches 3"], weights: Float[np.ndarray, "matches"]
) -> MarkerEstimates:
    """Has the same least-squares fit as the matches themselves."""
    total = np.bincount(places, weights, PLACES)
    sums = np.stack([np.bincount(places, weights * axis, PLACES) for axis in points.T], axis=1)
    total[total == 0] = np.nan
    return MarkerEstimates.isotropic(sums / total[:, None], total**-0.5)


def landmarks_of(model: BodyModel, fit: BodyParameters) -> Float[np.ndarray, "landmarks 3"]:
    rig = landmark_rig(model, len(model.landmarks), len(fit.betas), BODY)
    return pose_rig(rig, fit.betas, fit.pose, fit.transl).markers


def chamfer_refined(model: BodyModel, fit: BodyParameters, points: Float[np.ndarray, "points 3"]) -> BodyParameters:
    """Lowers the two-way Chamfer distance to the scan, clothes and all, as the paper's optional last step does."""
    dense, points = with_even_places(model), points[:MAX_CANDIDATES]
    weights = np.repeat([1 / len(points), 1 / PLACES], [len(points), PLACES])
    for _ in range(_CHAMFER_ROUNDS):
        skin = landmarks_of(dense, fit)
        places = np.concatenate([nearest(points, skin), np.arange(PLACES)])
        targets = pooled(places, np.concatenate([points, points[nearest(skin, points)]]), weights)
        fit = fit_markers(dense, targets, betas=len(fit.betas), start=fit, max_steps=1, fixed=_CHAMFER_STEP).parameters
    return fit
