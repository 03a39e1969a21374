"""How the pipeline itself stands: which version of a model is in use, and whether refreshes still come and end well."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise

from etch_core.store.attempts import failure
from etch_core.store.files import Store
from etch_core.store.models import promoted_version
from etch_core.store.records import Attempt, Decision
from etch_core.store.versions import decisions

# One refresh evaluates several models in a row.
_ONE_BATCH = timedelta(minutes=30)
_RECENT_GAPS = 12
_FEWEST_GAPS = 2
_LATE = 1.1
# Or the failure of a dataset that was given up would stay for ever.
_FAILURE_SHOWN = timedelta(days=14)


@dataclass(frozen=True)
class InUse:
    promoted: str | None
    decision: Decision | None
    """The last that a refresh made."""

    @classmethod
    def read(cls, store: Store, name: str) -> "InUse":
        return cls(promoted_reference(store, name), decisions(store).latest(name))


def promoted_reference(store: Store, name: str) -> str | None:
    return f"{name}@{version}" if (version := promoted_version(store, name)) else None


def failures(store: Store, last: Iterable[Attempt], now: datetime) -> list[tuple[Attempt, str]]:
    recent = (attempt for attempt in last if now - attempt.created < _FAILURE_SHOWN)
    return [(attempt, cause) for attempt in recent if (cause := failure(store, attempt))]


def exceeded_gap(moments: Iterable[datetime], now: datetime) -> timedelta | None:
    """The usual gap between runs, if the latest run is older than that. Usual is the upper quartile."""
    times = sorted(moments)
    gaps = sorted([gap for before, after in pairwise(times) if (gap := after - before) > _ONE_BATCH][-_RECENT_GAPS:])
    if len(gaps) < _FEWEST_GAPS:
        return None
    usual = gaps[3 * len(gaps) // 4]
    return usual if now - times[-1] > _LATE * usual else None
