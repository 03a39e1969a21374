"""Tells the flow how far a task on a Dask worker has come."""

from dataclasses import dataclass

from distributed import get_worker


@dataclass(frozen=True)
class Reporter:
    topic: str

    def __call__(self, amount: float) -> None:
        get_worker().log_event(self.topic, amount)
