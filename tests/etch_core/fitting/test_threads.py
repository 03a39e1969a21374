from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

from etch_core.errors import InputError
from etch_core.fitting import processes, scan
from etch_core.fitting.threads import one_thread
from tests.etch_core.datasets.toy_source import padded_person


def threads():
    return torch.get_num_threads(), {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture
def _three_threads():
    before = torch.get_num_threads()
    with threadpool_limits(3, "blas"):
        torch.set_num_threads(3)
        yield
    torch.set_num_threads(before)


@pytest.mark.usefixtures("_three_threads")
def test_a_fit_takes_one_thread_and_gives_the_callers_settings_back(monkeypatch):
    def refuse(*_):
        raise InputError(str(threads()))

    monkeypatch.setattr(scan, "sight_person", refuse)

    with pytest.raises(InputError, match=r"\(1, \{1\}\)"):
        scan.fit_scan(padded_person().scan)
    assert threads() == (3, {3})


@pytest.mark.usefixtures("_three_threads")
def test_the_last_of_overlapping_fits_lifts_the_limit():
    first, second = (one_thread(scan.network_for(None)) for _ in range(2))
    first.__enter__()
    second.__enter__()

    first.__exit__(None, None, None)
    assert threads() == (1, {1})
    second.__exit__(None, None, None)
    assert threads() == (3, {3})


@pytest.mark.usefixtures("_three_threads")
def test_a_thread_that_starts_during_anothers_fit_does_not_hand_its_limit_on():
    first, second = (one_thread(scan.network_for(None)) for _ in range(2))
    with ThreadPoolExecutor(1) as other, ThreadPoolExecutor(1) as later:
        with first:
            other.submit(second.__enter__).result()
        other.submit(second.__exit__, None, None, None).result()

        assert [pool.submit(torch.get_num_threads).result() for pool in (other, later)] == [3, 3]


@pytest.mark.parametrize(
    ("forks", "scans", "megabytes", "workers"),
    [(False, 1, 900, 1), (False, 10, 1, 1), (False, 30, 1, 16), (False, 3, 300, 3), (True, 2, 1, 1), (True, 10, 1, 10)],
)
def test_every_core_is_used_once_that_repays_the_start(tmp_path, monkeypatch, forks, scans, megabytes, workers):
    monkeypatch.setattr(processes, "_CAN_FORK", forks)
    monkeypatch.setattr(processes.joblib, "cpu_count", lambda: 16)
    monkeypatch.setattr(processes.psutil, "virtual_memory", lambda: SimpleNamespace(total=1 << 38))
    with (tmp_path / "scan.ply").open("wb") as file:
        file.truncate(megabytes * 10**6)

    assert processes.useful_workers([str(tmp_path / "scan.ply")] * scans) == workers
