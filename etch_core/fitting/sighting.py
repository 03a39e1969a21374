"""Which of a scan's points are the person, and in which unit: the reading that the network is surest of."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Float

from etch_core.body.model import open_body, stature_m
from etch_core.errors import InputError
from etch_core.fitting.company import is_person
from etch_core.fitting.markers import MarkerEstimates
from etch_core.fitting.scale import estimate_metres_per_unit
from etch_core.fitting.solver import fit_markers
from etch_core.fitting.trust import MAX_EXPECTED_ERROR_CM, is_possible_stature, sigmas_error_cm
from etch_core.networks.interface import Network
from etch_core.scans.clutter import MIN_POINTS, Sorted
from etch_core.scans.units import METRES_PER_UNIT, Units, likely_units

# How much surer the network has to be of an estimated scale, and of a person with a piece that lies apart.
_ESTIMATE_HANDICAP, _JOINED_HANDICAP = 1.5, 2.0
# The fitted stature follows the scale even where the network is unsure, so within this an estimate would gain nothing.
_ORDINARY_STATURE_M = (1.5, 1.95)


@dataclass(frozen=True, eq=False)
class Sighting:
    found: Sorted
    units: Units | Literal["estimated"]
    metres: float
    """In each of the scan's units."""
    markers: MarkerEstimates
    """In metres."""

    @property
    def points_m(self) -> Float[np.ndarray, "points 3"]:
        return np.asarray(self.found.person * self.metres)


def sight_person(found: Sorted, units: str, network: Network, name: str) -> Sighting:
    """Errors call the scan by `name`."""
    points = found.person
    if (distinct := len(np.unique(points @ [1, np.e, np.pi]))) < MIN_POINTS:
        raise InputError(f"{name}: it has only {distinct} distinct points, and a fit needs {MIN_POINTS}. Export more.")
    standard = [option for option in likely_units(points) if units in ("auto", option)]
    if not standard and units in METRES_PER_UNIT:
        raise InputError(
            f"{name}: it is {np.ptp(points, axis=0).max():.4g} units across, which is not the size of a person in "
            f"{units}. Check --units, or leave it out."
        )
    tried = []
    for option in standard:
        tried.append(_Trial.of(found, option, METRES_PER_UNIT[option], network))
        if tried[-1].is_good:
            break
    else:
        if units not in METRES_PER_UNIT and not (tried and min(tried, key=_Trial.unlikeliness).is_ordinary):
            tried.append(_Trial.of(found, "estimated", estimate_metres_per_unit(points, network), network))
    return min(tried, key=_Trial.unlikeliness).sighting


@dataclass(frozen=True, eq=False)
class _Trial:
    sighting: Sighting
    error_cm: float
    stature_m: float

    @classmethod
    def of(cls, found: Sorted, units: Units | Literal["estimated"], metres: float, network: Network) -> "_Trial":
        markers = network.predict(found.person * metres).markers
        # From one side, a skirt or a knee may hide all that joins a limb to the trunk.
        if (
            len(found.apart)
            and sigmas_error_cm(markers, network.error_gain) > MAX_EXPECTED_ERROR_CM
            and not is_person(found.apart * metres, network)
        ):
            joined = found.joined()
            of_both = network.predict(joined.person * metres).markers
            if _JOINED_HANDICAP * of_both.overall_sigma_m < markers.overall_sigma_m:
                found, markers = joined, of_both
        stature = stature_m(open_body(), fit_markers(open_body(), markers, max_steps=3).parameters.betas)
        error_cm = sigmas_error_cm(markers, network.error_gain)
        return cls(Sighting(found, units, metres, markers), error_cm, stature)

    @property
    def is_good(self) -> bool:
        return is_possible_stature(self.stature_m) and self.error_cm <= MAX_EXPECTED_ERROR_CM

    @property
    def is_ordinary(self) -> bool:
        return _ORDINARY_STATURE_M[0] <= self.stature_m <= _ORDINARY_STATURE_M[1]

    def unlikeliness(self) -> tuple[bool, float]:
        handicap = _ESTIMATE_HANDICAP if self.sighting.units == "estimated" else 1
        return not is_possible_stature(self.stature_m), handicap * self.error_cm
