"""What the solver fits a body to."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float


@dataclass(frozen=True, eq=False)
class MarkerEstimates:
    """Estimates of a body model's first landmarks: the paper's 86, or more."""

    positions: Float[np.ndarray, "markers 3"]
    """NaN where a marker is missing."""
    whitening: Float[np.ndarray, "markers 3 3"]
    """Turns a marker's error into standard deviations: each row is an axis divided by the sigma along it."""

    @classmethod
    def isotropic(
        cls, positions: Float[np.ndarray, "markers 3"], sigma_m: Float[np.ndarray, "markers"] | float
    ) -> "MarkerEstimates":
        return cls(positions, np.eye(3) / np.broadcast_to(sigma_m, len(positions))[:, None, None])

    @property
    def sigma_m(self) -> Float[np.ndarray, "markers"]:
        """The root mean square over the three axes."""
        return np.asarray(np.sqrt((1 / np.square(self.whitening).sum(axis=2)).mean(axis=1)))

    @property
    def overall_sigma_m(self) -> float:
        """The root mean square over the markers, in which one lost limb stands out."""
        return float(np.sqrt(np.nanmean(np.square(self.sigma_m))))
