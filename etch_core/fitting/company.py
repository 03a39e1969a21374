"""Whether a scan shows a second person."""

import numpy as np
from jaxtyping import Float

from etch_core.fitting.markers import MarkerEstimates
from etch_core.fitting.trust import Verdict
from etch_core.mesh import lengths
from etch_core.networks.interface import Network
from etch_core.scans.clutter import MIN_POINTS
from etch_core.scans.units import LARGEST_RADIUS_M, SMALLEST_RADIUS_M, radius

TWO_PEOPLE = "The scan seems to show two people: crop it to one."
_PERSON_SIGMA_M = 0.02
# The two halves of one person give the same body twice, or else two bodies that both have guessed limbs.
_DISTINCT_M, _WHOLE_SIGMA_M = 0.25, 0.03


def has_company(
    fitted: Float[np.ndarray, "points 3"], apart: Float[np.ndarray, "apart 3"], verdict: Verdict, network: Network
) -> bool:
    """Someone stands apart, or beside the fitted body, or the fit is torn between two. In metres."""
    if is_person(apart, network) or is_person(verdict.off_body, network):
        return True
    return bool(verdict.doubts) and len(verdict.off_body) >= MIN_POINTS // 2 and is_pair(fitted, network)


def is_person(points: Float[np.ndarray, "points 3"], network: Network) -> bool:
    """The points are in metres."""
    return _markers(points, network) is not None


def is_pair(points: Float[np.ndarray, "points 3"], network: Network) -> bool:
    """People who touch are told apart by halving the points, along their longest axis and then the next."""
    centred = points - points.mean(axis=0)
    for along in (centred @ np.linalg.eigh(centred.T @ centred)[1][:, 1:]).T:
        first = _markers(centred[along < 0], network)
        second = None if first is None else _markers(centred[along >= 0], network)
        if (
            first is not None
            and second is not None
            and np.median(lengths(first.positions - second.positions)) > _DISTINCT_M
            and min(first.overall_sigma_m, second.overall_sigma_m) < _WHOLE_SIGMA_M
        ):
            return True
    return False


def _markers(points: Float[np.ndarray, "points 3"], network: Network) -> MarkerEstimates | None:
    if len(points) < MIN_POINTS or not SMALLEST_RADIUS_M < radius(points) < LARGEST_RADIUS_M:
        return None
    markers = network.predict(points).markers
    return markers if np.median(markers.sigma_m) < _PERSON_SIGMA_M else None
