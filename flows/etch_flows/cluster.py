"""The Dask cluster that a flow's tasks run on."""

import logging
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import dask.config
from dask.system import CPU_COUNT
from distributed import LocalCluster, as_completed
from distributed.system import MEMORY_LIMIT

from etch_core.errors import InputError
from etch_core.store.files import Store
from etch_flows.progress import progress
from etch_flows.resources import Resources
from etch_tasks.orchestrator import PREFECT_API_URL, DaskTaskRunner, Task
from etch_tasks.progress import Reporter

Result = TypeVar("Result")
_WORKER_BYTES = 2 << 30
_LOCAL_CONFIG = {
    # Dask's own value has the allocator return every large array to the system, which then clears its pages anew.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    "distributed.worker.profile.enabled": False,
}
# Ctrl-C reaches the workers too. The flow stops them, without a traceback from each.
_IGNORE_INTERRUPTS = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"


@contextmanager
def shared_cluster(resources: Resources, most_workers: int = CPU_COUNT) -> Iterator[Resources]:
    """Yields resources that name a running scheduler, so that several flows can use the same warm workers."""
    if resources.scheduler:
        yield resources
        return
    with (
        dask.config.set(_LOCAL_CONFIG),
        LocalCluster(
            n_workers=resources.workers or max(1, min(most_workers, CPU_COUNT, MEMORY_LIMIT // _WORKER_BYTES)),
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            # Dask would give each worker an equal share, and kill the one that trains for using more.
            memory_limit=0,
            preload=[_IGNORE_INTERRUPTS],
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield resources.model_copy(update={"scheduler": cluster.scheduler_address})


@dataclass(frozen=True)
class Workers:
    """Runs tasks whose first parameters are `store` and `job`."""

    runner: DaskTaskRunner
    store: Store

    def run(self, task: Task[..., Result], job: object, **shared: object) -> Result:
        return self._gather(task, [job], shared)[0]

    def map(
        self, task: Task[..., Result], jobs: Sequence[object], title: str, total: float, unit: str, **shared: object
    ) -> list[Result]:
        """One task a job, in the jobs' order. Each gets `advance`, which moves the progress bar."""
        topic = f"etch-progress-{uuid.uuid4().hex}"
        with progress(title, total, unit) as advance:
            self.runner.client.subscribe_topic(topic, lambda event: advance(event[1]))
            try:
                return self._gather(task, jobs, shared | {"advance": Reporter(topic)})
            finally:
                self.runner.client.unsubscribe_topic(topic)

    def _gather(self, task: Task[..., Result], jobs: Sequence[object], shared: dict[str, object]) -> list[Result]:
        futures: list[Any] = [self.runner.submit(task, {"store": self.store, "job": job} | shared) for job in jobs]
        by_dask_future = {future.wrapped_future: future for future in futures}
        for finished in as_completed(by_dask_future, loop=self.runner.client.loop):
            by_dask_future[finished].result()  # The first error ends the run at once.
        return [future.result() for future in futures]


@contextmanager
def connect(resources: Resources, store: Store, tasks: int) -> Iterator[Workers]:
    """For use inside a flow. `tasks` is how many it can run at once."""
    if resources.scheduler and _is_loopback(PREFECT_API_URL.value()) and not _is_loopback(resources.scheduler):
        raise InputError(
            f"The workers of {resources.scheduler} cannot reach a Prefect server on this machine's loopback. "
            "Set PREFECT_API_URL to a server that they can reach."
        )
    with ExitStack() as stack:
        address = stack.enter_context(shared_cluster(resources, tasks)).scheduler
        runner = stack.enter_context(DaskTaskRunner(address=address))
        try:
            runner.client  # noqa: B018  (connects)
        except (OSError, ValueError) as error:
            raise InputError(f"No Dask scheduler answers at {address}: {error}") from error
        yield Workers(runner, store)


def _is_loopback(address: str) -> bool:
    return bool(re.match(r"(\w+://)?(127\.0\.0\.1|localhost|\[::1\])([:/]|$)", address))
