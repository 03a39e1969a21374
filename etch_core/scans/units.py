"""Units of length, and which of them make a scan the size of a person."""

from typing import Literal

import numpy as np
from jaxtyping import Float

from etch_core.mesh import lengths

Units = Literal["m", "cm", "mm", "in"]
METRES_PER_UNIT: dict[Units, float] = {"m": 1.0, "cm": 0.01, "mm": 0.001, "in": 0.0254}

# A person's median distance from their centre: small and curled up, typical, tall and stretched out.
_RADIUS_M = (0.17, 0.4, 0.8)
CURLED_UP_RADIUS_M = 0.25
_STRAY_RADII = 5.0


def without_strays(points: Float[np.ndarray, "points 3"]) -> Float[np.ndarray, "kept 3"]:
    """Drops points far beyond the reach of any limb, which would otherwise decide the scan's axes and size."""
    # The medoid of a few points is unmoved by strays, as a median is, and unlike one it turns with the scan.
    few = points[:64]
    distance = lengths(points - few[lengths(few[:, None] - few).sum(axis=1).argmin()])
    return np.compress(distance <= _STRAY_RADII * np.median(distance), points, axis=0)


def radius(points: Float[np.ndarray, "points 3"]) -> float:
    return float(np.median(lengths(points - points.mean(axis=0))))


def likely_units(points: Float[np.ndarray, "points 3"]) -> list[Units]:
    """Those in which the points could be a person, the likeliest first. Only inches and centimetres can both be."""
    size, (smallest, typical, largest) = radius(points), _RADIUS_M
    possible = [units for units, metres in METRES_PER_UNIT.items() if smallest <= size * metres <= largest]
    return sorted(possible, key=lambda units: abs(np.log(size * METRES_PER_UNIT[units] / typical)))
