"""Tells the flow how far a task on a Dask worker has come."""

from concurrent.futures import CancelledError
from dataclasses import dataclass

from distributed import Worker, get_worker

# A message costs the worker, the scheduler and the flow 2 ms in all, which is a few percent of a frame.
_EVERY_S = 1.0
_unsent: dict[tuple[str, str], float] = {}


@dataclass(frozen=True)
class Reporter:
    topic: str

    def __call__(self, amount: float) -> None:
        worker = get_worker()
        # Dask cannot stop a thread, so the task of a flow that was killed would keep its worker for hours.
        if worker.state.tasks[worker.get_current_task()].state == "cancelled":
            raise CancelledError("The flow of this task has ended.")
        worker.loop.add_callback(self._collect, worker, amount)

    def _collect(self, worker: Worker, amount: float) -> None:
        """On the worker's event loop, which sends the sum even if the task has ended by then."""
        if (key := (worker.id, self.topic)) not in _unsent:
            worker.loop.call_later(_EVERY_S, lambda: worker.log_event(self.topic, _unsent.pop(key)))
        _unsent[key] = _unsent.get(key, 0) + amount
