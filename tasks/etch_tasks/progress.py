"""Tells the flow how far a task on a Dask worker has come."""

from concurrent.futures import CancelledError
from dataclasses import dataclass

from distributed import get_worker


@dataclass(frozen=True)
class Reporter:
    topic: str

    def __call__(self, amount: float) -> None:
        worker = get_worker()
        # Dask cannot stop a thread, so the task of a flow that was killed would keep its worker for hours.
        if worker.state.tasks[worker.get_current_task()].state == "cancelled":
            raise CancelledError("The flow of this task has ended.")
        worker.log_event(self.topic, amount)
