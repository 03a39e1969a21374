import multiprocessing
import os
import signal
import time
from functools import partial

import psutil
import pytest
import torch

from etch_core.body.model import open_body
from etch_core.errors import InputError
from etch_core.fitting.fit_folder import read_input
from etch_core.fitting.processes import pool
from etch_core.fitting.steps import Failure, Fitter
from tests.servers import wait_for

FITTER = Fitter(read_input, open_body, None, "cm")


def product(size, fitter):
    if not size:
        raise InputError("It is empty.")
    return fitter.units, float((torch.ones(size, size) @ torch.ones(size, size)).mean())


def die(fitter):
    os.kill(os.getpid(), signal.SIGKILL)


def hang(fitter, ballast=None):
    time.sleep(600)


def test_workers_keep_the_order_even_after_their_parent_has_used_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        torch.ones(1 << 20).sum()
        with pool(FITTER, 2) as attempt:
            results = list(attempt([partial(product, size) for size in (300, 0, 2)]))
    finally:
        torch.set_num_threads(before)

    assert results == [("cm", pytest.approx(300)), Failure("It is empty."), ("cm", pytest.approx(2))]


def test_a_dead_worker_is_named():
    with pytest.raises(InputError, match="lower --workers"), pool(FITTER, 2) as attempt:
        list(attempt([hang, die]))


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_busy_workers_end_with_their_parent(ending):
    context = multiprocessing.get_context("fork")
    ready = context.Event()

    def parent():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with pool(FITTER, 2) as attempt:
            results = attempt([partial(hang, ballast=bytes(30_000))] * 50)  # More than a pipe holds.
            ready.set()
            list(results)

    (process := context.Process(target=parent)).start()
    assert ready.wait(60)
    workers = psutil.Process(process.pid).children()
    os.kill(process.pid, ending)

    def running():
        return [each for each in psutil.process_iter(["status"]) if each in workers and each.info["status"] != "zombie"]

    assert len(workers) == 2
    wait_for(lambda: not running() and not process.is_alive())
