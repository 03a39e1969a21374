import sys
from dataclasses import replace

import dask.config
import pytest
import torch
from distributed import Client, Scheduler, SpecCluster, Worker, get_worker

from etch_core.datasets.planning import Recipe, plan_shards
from etch_core.errors import InputError
from etch_core.store.records import ShardSettings
from etch_flows.cluster import shared_cluster
from etch_flows.resources import Resources
from etch_flows.server import flow
from etch_flows.workers import connect
from etch_tasks.orchestrator import stage
from etch_tasks.preprocessing import preprocess_shard
from etch_tasks.progress import Reporter
from tests.etch_core.datasets.toy_source import ref
from tests.flows.etch_flows.deadly_source import DeadlySource
from tests.servers import wait_for

ACTIONS = []
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


class TwoKinds(SpecCluster):
    """A worker that declares a GPU, and one that declares a CPU, in this process."""

    def __init__(self):
        kinds = {
            kind: {"cls": Worker, "options": LOOPBACK | {"nthreads": 1, "memory_limit": 0, "resources": {kind: 1}}}
            for kind in ("GPU", "CPU")
        }
        super().__init__(kinds, {"cls": Scheduler, "options": LOOPBACK})
        self.wait_for_workers(2)


@stage
def where(store, job, advance):
    assert type(job) is int
    return get_worker().name


@flow
def on_workers(resources: Resources):
    with connect(resources, None, 1, network=True) as workers:
        return sys.modules[__name__].ACTIONS.pop()(workers)


def act(action, **resources):
    """Not as a parameter, nor by a plain name: Prefect pickles a flow and its parameters into each task."""
    ACTIONS.append(action)
    return on_workers(Resources(**resources))


def places(workers):
    return set(workers.map(where, range(4), "Testing", 4, "jobs"))


def test_tasks_go_to_their_kind_of_worker_of_a_cluster_given_by_its_class(capsys):
    def both(workers):
        return places(workers.for_network("Training")), places(workers)

    assert act(both, cluster=f"{__name__}.TwoKinds", workers=2) == ({"GPU"}, {"CPU"})
    assert ("its torch finds none" in capsys.readouterr().err) != torch.cuda.is_available()


def test_a_gpu_that_is_not_there_never_hangs_a_run(capsys):
    with TwoKinds() as cluster:
        address = cluster.scheduler_address

        def lose_the_gpu(workers):
            able = workers.for_network("Training")
            cluster.sync(cluster.workers["GPU"].close)
            return places(able)

        assert act(lambda workers: places(workers.for_network("Training")), scheduler=address, device="cpu") == {"CPU"}
        with pytest.raises(InputError, match="a worker with 2 GPUs"):
            act(lambda workers: workers.for_network("Training", 2), scheduler=address)
        if not torch.cuda.is_available():
            with pytest.raises(InputError, match="finds none here"):
                act(lambda workers: workers.for_network("Training"), scheduler=address, device="cuda")
        with pytest.raises(InputError, match="no GPU worker for"):
            act(lose_the_gpu, scheduler=address, wait_minutes=0.001)
        with pytest.raises(InputError, match="no worker has one"):
            act(lambda workers: workers.for_network("Training"), scheduler=address, device="cuda")

        capsys.readouterr()
        assert act(lambda workers: places(workers.for_network("Training")), scheduler=address) == {"CPU"}
        assert "Training runs on CPU: no worker has a GPU." in capsys.readouterr().err


def test_all_progress_arrives_also_that_of_a_task_which_has_ended():
    with TwoKinds() as cluster, Client(cluster) as client:
        client.gather(client.map(Reporter("frames"), [1, 2, 3, 4]))

        wait_for(lambda: sum(amount for _, amount in client.get_events("frames")) == 10, 60)


@pytest.mark.parametrize(("name", "message"), [("os.getpid", "not a Dask cluster class"), ("absent.Kind", "Install")])
def test_only_a_cluster_class_is_started(name, message):
    with pytest.raises(InputError, match=message), shared_cluster(Resources(cluster=name)):
        pass


def test_a_machine_with_gpus_gets_a_worker_for_them_and_a_deadly_frame_is_set_aside(store, monkeypatch):
    monkeypatch.setattr("etch_flows.cluster.count_gpus", lambda: 2)
    frames = [ref(index=index) for index in range(3)] + [ref("bob")]
    plans = plan_shards(frames, Recipe("folder", ShardSettings(points=300, method=1), ()), None, ())

    def build(workers):
        offers = [worker["resources"] for worker in workers.runner.client.scheduler_info()["workers"].values()]
        assert sorted(offers, key=str) == [{"CPU": 1}, {"GPU": 2}]
        workers = replace(workers, store=store)
        return workers.map(preprocess_shard, plans, "Testing", 4, "frames", source=DeadlySource("ann/walk/1"))

    with dask.config.set({"distributed.scheduler.allowed-failures": 0}):
        ann, bob = (built.shard for built in act(build, workers=1))

    assert (ann.frames, bob.frames, bob.set_aside) == (2, 1, ())
    [problem] = ann.set_aside
    assert problem.frame_id == "ann/walk/1"
    assert "kills the process that works on it (Killed" in problem.reason
