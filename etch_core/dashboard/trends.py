"""A metric over time, on the frames that all the runs share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from etch_core.dashboard.catalogue import Entry
from etch_core.evaluation.metrics import METRIC_TITLES
from etch_core.store.records import Evaluation


@dataclass(frozen=True, eq=False)
class Trend:
    evaluations: Sequence[Evaluation]
    """Oldest first."""
    frames: Int[np.ndarray, "subsets"]
    means: Float[np.ndarray, "runs subsets"]
    lost: Int[np.ndarray, "runs subsets"]
    """Shared frames that are failed or missing, and so not in the mean."""
    unmeasured: Int[np.ndarray, "runs subsets"]
    """Those that were scored but lack the metric, in a run where others have it."""


def trend(entries: Sequence[Entry], metric: str) -> Trend:
    """Takes the newest run first, and goes back for as long as any frame is shared."""
    shared, kept = entries[0].keys, []
    for entry in entries:
        still = shared[entry.keys[np.searchsorted(entry.keys, shared).clip(max=len(entry.keys) - 1)] == shared]
        if not len(still):
            break
        shared = still
        kept.append(entry)
    kept.reverse()
    subsets = entries[0].subsets[:, np.searchsorted(entries[0].keys, shared)].T.astype(np.float64)
    rows, column = [np.searchsorted(entry.keys, shared) for entry in kept], list(METRIC_TITLES).index(metric)
    values = np.array([entry.values[column, own] for entry, own in zip(kept, rows, strict=True)])
    lost = np.array([entry.lost[own] for entry, own in zip(kept, rows, strict=True)])
    scored = np.array([entry.scored[own] for entry, own in zip(kept, rows, strict=True)])
    unmeasured = scored & np.isnan(values) & ~np.isnan(values).all(axis=1, keepdims=True)
    with np.errstate(invalid="ignore"):
        means = np.nan_to_num(values) @ subsets / (~np.isnan(values) @ subsets)
    return Trend(
        [entry.evaluation for entry in kept],
        subsets.sum(axis=0).astype(int),
        means,
        (lost @ subsets).astype(int),
        (unmeasured @ subsets).astype(int),
    )
