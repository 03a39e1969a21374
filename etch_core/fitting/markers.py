"""What the solver fits a body to."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int


@dataclass(frozen=True, eq=False)
class MarkerEstimates:
    """Estimates of a body model's first landmarks: the paper's 86, or more. Of one body, or of a batch."""

    positions: Float[np.ndarray, "*batch markers 3"]
    """NaN where a marker is missing."""
    whitening: Float[np.ndarray, "*batch markers 3 3"]
    """Turns a marker's error into standard deviations: each row is an axis divided by the sigma along it."""

    @classmethod
    def isotropic(
        cls, positions: Float[np.ndarray, "*batch markers 3"], sigma_m: Float[np.ndarray, "*batch markers"] | float
    ) -> "MarkerEstimates":
        return cls(positions, np.eye(3) / np.broadcast_to(sigma_m, positions.shape[:-1])[..., None, None])

    @classmethod
    def stack(cls, bodies: Sequence["MarkerEstimates"]) -> "MarkerEstimates":
        return cls(np.array([body.positions for body in bodies]), np.array([body.whitening for body in bodies]))

    def unstack(self) -> list["MarkerEstimates"]:
        return list(map(MarkerEstimates, self.positions, self.whitening))

    def of(self, bodies: Int[np.ndarray, "chosen"]) -> "MarkerEstimates":
        return MarkerEstimates(self.positions[bodies], self.whitening[bodies])

    def shifted(self, shift: Float[np.ndarray, "*batch 3"]) -> "MarkerEstimates":
        return MarkerEstimates(self.positions + shift[..., None, :], self.whitening)

    @property
    def sigma_m(self) -> Float[np.ndarray, "*batch markers"]:
        """The root mean square over the three axes."""
        precisions = np.einsum("...i,...i->...", self.whitening, self.whitening)
        return np.asarray(np.sqrt(1 / precisions @ np.full(3, 1 / 3)))

    @property
    def overall_sigmas_m(self) -> Float[np.ndarray, "*batch"]:
        """The root mean square over the markers, in which one lost limb stands out."""
        return np.asarray(np.sqrt(np.nanmean(np.square(self.sigma_m), axis=-1)))

    @property
    def overall_sigma_m(self) -> float:
        return float(self.overall_sigmas_m)
