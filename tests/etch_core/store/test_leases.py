import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from etch_core.store.leases import turn


def test_jobs_on_one_subject_take_turns(any_store):
    waited, order = threading.Event(), []

    def second():
        with turn(any_store, "a", waited.set):
            order.append("second")

    with ThreadPoolExecutor() as pool:
        with turn(any_store, "a", pytest.fail), turn(any_store, "a", pytest.fail), turn(any_store, "b", pytest.fail):
            other = pool.submit(second)
            assert waited.wait(60)
            order.append("first")
        other.result()

    assert order == ["first", "second"]
    assert any_store.list("leases") == {}


def test_the_turn_of_a_killed_job_lapses(store):
    with turn(store, "a", pytest.fail):
        [lease] = store.list("leases")
    store.touch(lease)
    os.utime(store.locate(lease), (time.time() - 20,) * 2)

    with turn(store, "a", pytest.fail):
        assert lease not in store.list("leases")
