"""The Dask cluster that a flow's tasks run on."""

import logging
import os
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager

import dask.config
from dask.system import CPU_COUNT
from distributed import LocalCluster
from distributed.deploy import Cluster
from distributed.system import MEMORY_LIMIT

from etch_core.errors import InputError
from etch_flows.fork_server import START_METHOD, begin_fork_server, count_gpus
from etch_flows.resources import Resources
from etch_flows.server_process import begin_temporary_server
from etch_tasks.orchestrator import PREFECT_API_URL

_WORKER_BYTES = 2 << 30
_LOCAL_CONFIG = {
    "distributed.worker.multiprocessing-method": START_METHOD,
    # Dask's own value has the allocator return every large array to the system, which then clears its pages anew.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    # These watch the processes fifty times a second or more, on the cores that the workers need.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.worker.memory.monitor-interval": "5s",
    # Tasks return a few bytes, so there are no copies of results to manage.
    "distributed.scheduler.active-memory-manager.start": False,
}
# Ctrl-C reaches the workers too. The flow stops them, without a traceback from each.
_IGNORE_INTERRUPTS = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"
# A worker that is stopped within a heartbeat would print a traceback. What matters reaches the flow as an error.
_KEEP_QUIET = "import logging\nlogging.getLogger('distributed.worker').setLevel(logging.CRITICAL)"


@contextmanager
def shared_cluster(
    resources: Resources, most_workers: int = CPU_COUNT, worker_for_each_gpu: bool = False
) -> Iterator[Resources]:
    """Yields resources that name a running scheduler, so that several flows can use the same warm workers."""
    if address := resources.given_scheduler():
        yield resources.model_copy(update={"scheduler": address})
        return
    with (
        _named_cluster(resources)
        if resources.cluster
        else local_cluster(resources, most_workers, worker_for_each_gpu) as cluster
    ):
        yield resources.model_copy(update={"scheduler": cluster.scheduler_address, "cluster": None})


@contextmanager
def local_cluster(
    resources: Resources, most_workers: int = CPU_COUNT, worker_for_each_gpu: bool = False
) -> Iterator[Cluster]:
    begin_fork_server()
    if not PREFECT_API_URL.value():
        begin_temporary_server()
    # On a busy machine it warns of each worker that is slow to exit.
    logging.getLogger("distributed.nanny").setLevel(logging.ERROR)
    gpus = 0 if resources.device == "cpu" else count_gpus()
    workers = resources.workers or max(1, min(most_workers, CPU_COUNT, MEMORY_LIMIT // _WORKER_BYTES))
    with (
        dask.config.set(_LOCAL_CONFIG),
        LocalCluster(
            n_workers=0,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            # Dask would give each worker an equal share, and kill the one that trains for using more.
            memory_limit=0,
            preload=[_IGNORE_INTERRUPTS, _KEEP_QUIET],
            silence_logs=logging.CRITICAL,
            resources={"CPU": 1},
            # The fork server has the environment of the time when it began.
            env=dict(os.environ),
            scheduler_sync_interval=60,
        ) as cluster,
    ):
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus)))).split(",")[:gpus]
        teams = [[gpu] for gpu in visible] if worker_for_each_gpu else [visible] * bool(gpus)
        for number, team in enumerate(teams):
            own = {"resources": {"GPU": len(team)}, "env": os.environ | {"CUDA_VISIBLE_DEVICES": ",".join(team)}}
            cluster.worker_spec[f"gpu{number}"] = cluster.new_spec | {"options": cluster.new_spec["options"] | own}
        cluster.scale(workers + len(teams))
        cluster.wait_for_workers(workers + len(teams), timeout=60 * resources.wait_minutes)
        yield cluster


@contextmanager
def _named_cluster(resources: Resources) -> Iterator[Cluster]:
    try:
        kind = pkgutil.resolve_name(str(resources.cluster))
    except (ImportError, AttributeError) as error:
        raise InputError(f"There is no {resources.cluster}: {error}. Install its package.") from error
    if not (isinstance(kind, type) and issubclass(kind, Cluster)):
        raise InputError(f"{resources.cluster} is not a Dask cluster class, such as dask_jobqueue.SLURMCluster.")
    with kind() as cluster:
        cluster.scale(resources.workers or 1)
        try:
            # What the cluster offers is known only once a worker has left the queue.
            cluster.wait_for_workers(1, timeout=60 * resources.wait_minutes)
        except TimeoutError as error:
            raise InputError(f"No worker of {resources.cluster} came in time. Raise --wait-minutes.") from error
        yield cluster
