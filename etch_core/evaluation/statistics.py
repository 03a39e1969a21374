"""Confidence intervals for means over frames. Neighbouring frames are alike, so whole groups of them are resampled."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.special import ndtr, stdtrit

FEWEST_GROUPS = 5
ENOUGH_SUBJECTS = 10
_DRAWS = 2000
# More groups are pooled into this many, which leaves the interval as it is and bounds the work.
_MOST_POOLS = 500

Unit = Literal["sequences", "subjects"]


@dataclass(frozen=True)
class Estimate:
    mean: float | None
    interval: tuple[float, float] | None
    """The 95% interval. None with fewer than `FEWEST_GROUPS` groups."""
    groups: int


@dataclass(frozen=True, eq=False)
class Clusters:
    """The number of each frame's sequence and, where the split is by subject, of its subject."""

    sequences: Int[np.ndarray, "frames"]
    subjects: Int[np.ndarray, "frames"] | None

    @classmethod
    def of(cls, frames: pd.DataFrame, split_by_subject: bool) -> "Clusters":
        sequences = np.asarray(frames.groupby(["subject", "sequence"]).ngroup())
        return cls(sequences, np.asarray(frames.groupby("subject").ngroup()) if split_by_subject else None)

    def among(self, rows: Int[np.ndarray, "rows"]) -> tuple[Unit, Int[np.ndarray, "rows"]]:
        """What to resample for a mean over these rows: subjects if they alone have enough, or else sequences."""
        if self.subjects is not None and len(np.unique(self.subjects[rows])) >= ENOUGH_SUBJECTS:
            return "subjects", self.subjects[rows]
        return "sequences", self.sequences[rows]


def estimate(values: Float[np.ndarray, "frames"], groups: Int[np.ndarray, "frames"]) -> Estimate:
    """Leaves out NaN. The same input always gives the same interval."""
    known = ~np.isnan(values)
    names, members = np.unique(groups[known], return_inverse=True)
    count, pools = len(names), members % _MOST_POOLS
    totals, sizes = np.bincount(pools, values[known]), np.bincount(pools).astype(np.float64)
    if count < FEWEST_GROUPS:
        return Estimate(float(values[known].mean()) if count else None, None, count)
    mean = float(values[known].mean())
    drawn = _times_drawn(len(sizes))
    # Plain percentiles are too narrow for few groups. These are Hesterberg's expanded ones (2015, arXiv 1411.5279).
    tail = ndtr(np.sqrt(count / (count - 1)) * stdtrit(count - 1, 0.025))
    low, high = np.quantile(drawn @ totals / (drawn @ sizes), [tail, 1 - tail])
    # No draw lies beyond the groups' own means, which is still too narrow for a handful. A jackknife t-interval can.
    without_one = (totals.sum() - totals) / (sizes.sum() - sizes)
    reach = stdtrit(len(sizes) - 1, 0.975) * np.sqrt((len(sizes) - 1) * np.mean((without_one - mean) ** 2))
    return Estimate(mean, (float(min(low, mean - reach)), float(max(high, mean + reach))), count)


@lru_cache(maxsize=16)
def _times_drawn(groups: int) -> Float[np.ndarray, "draws groups"]:
    picks = np.random.default_rng(0).integers(groups, size=(_DRAWS, groups)) + groups * np.arange(_DRAWS)[:, None]
    return np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape).astype(np.float64)
