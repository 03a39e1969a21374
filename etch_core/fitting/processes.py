"""Spreads the steps of fitting over this machine's cores."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import joblib
import psutil

from etch_core.errors import InputError
from etch_core.fitting.scan import network_for
from etch_core.fitting.steps import Fitter
from etch_core.fitting.threads import one_thread, set_torch_threads
from etch_core.networks.paper.network import PaperNetwork

Step = Callable[[Fitter], Any]
# Elsewhere, the system's libraries do not survive a fork.
_CAN_FORK = sys.platform == "linux"
# Workers start side by side, in about the time that this many scans take. A large file counts as several.
_SCANS_A_FORK, _SCANS_A_SPAWN, _BYTES_A_SCAN = 2, 20, 20_000_000
_WORKER_BYTES, _BYTES_PER_FILE_BYTE = 1 << 30, 6
_fitter: Fitter
"""In a worker."""


def useful_workers(scans: Collection[str]) -> int:
    sizes = [path.stat().st_size for path in map(Path, scans) if os.path.isfile(path)]  # noqa: PTH113
    with_room = psutil.virtual_memory().total // 2 // (_WORKER_BYTES + _BYTES_PER_FILE_BYTE * max(sizes, default=0))
    workers, work = max(1, min(int(joblib.cpu_count()), with_room, len(sizes))), len(sizes) + sum(sizes) / _BYTES_A_SCAN
    return workers if (_SCANS_A_FORK if _CAN_FORK else _SCANS_A_SPAWN) + work / workers < work else 1


@contextmanager
def pool(fitter: Fitter, workers: int) -> Iterator[Callable[[Sequence[Step]], Iterator[Any]]]:
    """Yields the function that attempts steps, in order. One worker is this process.

    Forks inherit the imports, the weights and the body. Enter this before starting threads that may hold a lock.
    """
    if workers == 1:
        yield partial(map, fitter.take)
        return
    network = network_for(fitter.weights)
    threads = max(1, joblib.cpu_count() // workers) if isinstance(network, PaperNetwork) else 1
    # A fork hangs if it calls on the OpenMP threads that its parent had.
    context = multiprocessing.get_context("fork" if _CAN_FORK and threads == 1 else "spawn")
    stopped, stop = context.Pipe(duplex=False)
    with stopped, stop, ProcessPoolExecutor(workers, context, _become_worker, (fitter, threads, stopped)) as executor:
        try:
            # The first call makes every fork. One that had to limit BLAS itself would start a thread for each core.
            with one_thread(network):
                executor.submit(os.getpid)
            yield partial(_in_order, executor)
        except BaseException as error:
            stop.send(None)
            if isinstance(error, BrokenProcessPool):
                raise InputError("A worker process died. If memory is short, lower --workers.") from error
            raise


def _in_order(executor: ProcessPoolExecutor, steps: Sequence[Step]) -> Iterator[Any]:
    """Unlike `executor.map`, this cancels nothing: a pool whose workers end while it has cancelled work may hang."""
    futures = deque(executor.submit(_take, step) for step in steps)
    return (futures.popleft().result() for _ in steps)


def _become_worker(fitter: Fitter, threads: int, stopped: Connection) -> None:
    global _fitter
    _fitter = fitter
    set_torch_threads(threads)
    # Ctrl-C reaches the workers too. Their parent stops them, without a traceback from each.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, args=(stopped,), daemon=True).start()


def _end_with_parent(stopped: Connection) -> None:
    parent = multiprocessing.parent_process()
    assert parent
    wait([stopped, parent.sentinel])
    os._exit(1)


def _take(step: Step) -> object:
    return _fitter.take(step)
