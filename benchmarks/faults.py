"""Fault drills. Each breaks a run at a random moment, runs it again, and compares the result with a clean run's.

    python -m benchmarks.faults [--rounds 4] [--seed 0] [--only KIND] [--first 1]

It needs SeaweedFS's `weed` on PATH, and the right to mount a tmpfs: that is the disk which gets filled. The Prefect
server, the Dask scheduler, its two workers and S3 stand throughout. Flows and workers are real processes, forked from
one that has done the imports, so that each start is cheap.
"""

import multiprocessing
import os
import random
import shutil
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing import forkserver
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock
from uuid import UUID

import cyclopts
import fsspec
import psutil
import pyarrow as pa
from distributed import Client

from etch_core.datasets.settings import DatasetSettings
from etch_core.datasets.synthetic.people import dressed_person
from etch_core.isolation import CRASHED
from etch_core.store.evaluations import all_evaluations
from etch_core.store.files import Store
from etch_core.store.lineage import TrainingSettings
from etch_core.store.outages import is_outage
from etch_core.store.tables import read_columns, read_table
from etch_core.store.versions import datasets, decisions, models
from etch_flows.bench.inputs import write_frame
from tests.servers import free_port, s3_environment, s3_gateway, seaweed, wait_for, webhook

SPLITS = ("train", "train", "train", "train", "dev", "val")
TAKE_FRAMES = 3
FORK = multiprocessing.get_context("forkserver")
# Stands in for a file that crashes a library, in every process that opens it.
SITECUSTOMIZE = """
import os, sys
DEADLY = ("_deadly.ply", "rival/take5/take/0.npz")
sys.addaudithook(lambda event, args: event == "open" and str(args[0]).endswith(DEADLY) and os.kill(os.getpid(), 9))
"""


def run_flow(name: str, arguments: dict[str, Any], errors: Path) -> None:
    try:
        getattr(sys.modules[f"etch_flows.{name}"], name)(**arguments)
    except Exception as error:
        errors.write_text(f"{type(error).__name__}: {error}")
        sys.exit(1)


def record_work(journal: Path) -> None:
    """On each worker: notes every frame that is computed."""
    from etch_core.datasets import building, preparing

    def prepare_row(ref: Any, *others: Any) -> Any:
        with journal.open("a") as file:
            print(ref.frame_id, file=file)
        return preparing.prepare_row(ref, *others)

    mock.patch.object(building, "prepare_row", prepare_row).start()


@dataclass
class Drill:
    """One store, and the faults. Each fault returns once the first run has ended."""

    root: Path
    store: Store
    source: str
    client: Client
    gateway: ExitStack
    rng: random.Random
    finished: set[str] = field(default_factory=set)
    """The frames of the shards that were stored when the fault came."""
    set_aside: list[str] = field(default_factory=list)

    def start(self, flow: str = "preprocess", **arguments: Any) -> Any:
        from etch_flows.resources import Resources

        if flow in ("preprocess", "refresh"):
            places = {"source": "scans", "bodies": "bodies", "table": "takes.csv"}
            given = {option: f"{self.source}/{path}" for option, path in places.items()}
            arguments["settings"] = DatasetSettings.model_validate(given | {"kind": "folder", "points": 2048})
        resources = Resources(store=self.store.url, scheduler=self.client.scheduler.address)
        arguments |= {"name": "drill", "resources": resources}
        process = FORK.Process(target=run_flow, args=(flow, arguments, self.root / "error"))
        process.start()
        return process

    def succeed(self, process: Any) -> None:
        process.join()
        assert process.exitcode == 0, (self.root / "error").read_text()

    def outcome(self, process: Any) -> str:
        process.join()
        return {0: "went on", 1: "failed"}.get(process.exitcode, "killed")

    def at_a_random_moment(self) -> Any:
        """By progress and not by the clock, so that the fault meets a running flow on any machine."""
        process, shards = self.start(), self.rng.randrange(len(SPLITS) - 1)
        wait_for(lambda: self.journal() and len(self.store.list("shards")) >= shards)
        time.sleep(self.rng.uniform(0, 0.1))
        self.note_finished()
        return process

    def note_finished(self) -> None:
        for path in self.store.list("shards"):
            self.finished.update(read_columns(self.store, path, ["frame_id"])["frame_id"].to_pylist())
        (self.root / "journal").write_text("")

    def journal(self) -> list[str]:
        return (self.root / "journal").read_text().split()

    def kill_a_busy_worker(self) -> None:
        busy = [address for address, tasks in self.client.processing().items() if tasks] or self.client.nthreads()
        nannies = {nanny.worker_address: nanny for nanny in self.client.cluster.workers.values()}
        psutil.Process(nannies[self.rng.choice(sorted(busy))].pid).kill()

    def kill_worker(self) -> str:
        process = self.at_a_random_moment()
        self.kill_a_busy_worker()
        self.succeed(process)
        return "went on"

    def kill_flow(self) -> str:
        (process := self.at_a_random_moment()).kill()
        return self.outcome(process)

    def stop_s3(self) -> str:
        process = self.at_a_random_moment()
        self.gateway.close()
        time.sleep(seconds := self.rng.uniform(2, 30))
        self.gateway.enter_context(s3_gateway(self.root / "s3", _s3_port()))
        return f"{self.outcome(process)} ({seconds:.0f} s without S3)"

    def fill_disk(self) -> str:
        process, filler = self.at_a_random_moment(), self.root / "disk/filler"
        assert filler.parent.is_mount()
        with suppress(OSError):
            filler.write_bytes(bytes(psutil.disk_usage(str(filler.parent)).total))
        outcome = self.outcome(process)
        filler.unlink()
        assert outcome == "went on" or "No space left" in (self.root / "error").read_text()
        return outcome

    def deadly_frame(self, frame: str = "") -> str:
        frame = frame or f"take{self.rng.randrange(1, len(SPLITS))}/take/{self.rng.randrange(TAKE_FRAMES)}_deadly"
        (self.root / f"scans/{frame}.ply").hardlink_to(self.root / "scans/take0/take/0.ply")
        self.set_aside = [frame]
        self.succeed(self.start())
        self.note_finished()
        return "went on"

    def deadly_first_frame(self) -> str:
        """The one that is read to check the settings."""
        return self.deadly_frame("take0/take/-0_deadly")

    def deadly_prediction(self) -> str:
        self.succeed(self.start())
        self.note_finished()
        shutil.copytree(self.root / "bodies/take5", self.root / "rival/take5", dirs_exist_ok=True)
        self.succeed(self.start("evaluate", dataset="drill", predictions=str(self.root / "rival")))
        [evaluation] = all_evaluations(self.store)
        assert (evaluation.scores["all"].failed, evaluation.scores["all"].scored) == (1, TAKE_FRAMES - 1)
        return "went on, with one failed frame"

    def lose_heartbeat(self) -> str:
        """Nothing watches a flow that was started by hand, so only its silence can tell that it was killed."""
        from etch_flows.alerts import install_automations
        from etch_tasks.orchestrator import get_client

        with (
            webhook() as (url, posted),
            mock.patch.dict(os.environ, ETCH_WEBHOOK_URL=url),
            get_client(sync_client=True) as client,
        ):
            install_automations(silence_minutes=1)
            self.kill_flow()
            killed = time.monotonic()
            [alert] = wait_for(lambda: posted)
            assert alert["event"] == "prefect.flow-run.Crashed"
            assert "No heartbeat" in alert["text"]
            assert client.read_flow_run(UUID(alert["resource"].rpartition(".")[2])).state_name == "Crashed"
            for automation in client.read_automations():
                client.delete_automation(automation.id)
        return f"marked as crashed and posted {time.monotonic() - killed:.0f} s after the kill"

    def two_refreshes(self) -> str:
        first = self.start("refresh", training=TrainingSettings(minutes=0.001))
        time.sleep(self.rng.uniform(0, 1))
        for process in (self.start("refresh", training=TrainingSettings(minutes=0.001)), first):
            self.succeed(process)
        assert models(self.store).index() == decisions(self.store).index() == {"drill": [1]}
        assert set(Counter(self.journal()).values()) == {1}, "a frame was computed twice"
        self.note_finished()
        return "both went on"

    def kill_training(self) -> str:
        """Kills the worker that trains, and in half the drills the flow as well."""
        self.succeed(self.start())
        self.note_finished()
        # Not by the clock, or a busy machine would end it before it has made enough checkpoints.
        arguments = {"data": ["drill"], "settings": TrainingSettings(samples=1280)}
        process = self.start("train", **arguments)
        steps: set[int] = set()

        def saved_steps() -> set[int]:
            steps.update(int(path.partition("-")[2][:12]) for path in self.store.list("checkpoints"))
            return steps

        # After the first checkpoint, so that a training which began again would save an earlier step.
        checkpoints = self.rng.randint(2, 4)
        wait_for(lambda: len(saved_steps()) >= checkpoints)
        time.sleep(self.rng.uniform(0, 1))
        saved_step, killed = max(saved_steps()), time.time()
        self.kill_a_busy_worker()
        if with_flow := self.rng.random() < 0.5:
            process.kill()
            process = self.start("train", **arguments)
        steps.clear()
        wait_for(lambda: saved_steps() and not process.is_alive())
        self.succeed(process)
        [model] = models(self.store).all()
        curve = read_table(self.store, model.curves)["step"].to_pylist()
        assert model.created.timestamp() > killed
        assert min(steps) >= saved_step, "the training began again"
        assert curve == sorted(set(curve)), "the curve has a step twice"
        return f"resumed after step {saved_step} of {curve[-1]}{', flow killed too' if with_flow else ''}"

    def rows(self) -> pa.Table:
        """Less the columns that say where the source is."""
        [dataset] = datasets(self.store).all()
        assert [problem.frame_id for problem in dataset.set_aside if CRASHED in problem.reason] == self.set_aside
        table = pa.concat_tables(read_table(self.store, shard.file) for shard in dataset.shards)
        return table.drop_columns(["source_uri", "fingerprint"])


EACH_ROUND = ["kill_training", "kill_worker", "kill_flow", "fill_disk", "stop_s3", "deadly_frame", "two_refreshes"]
ONCE = ["lose_heartbeat", "deadly_prediction", "deadly_first_frame", "kill_worker", "kill_flow"]


@contextmanager
def reading(store: Store) -> Iterator[None]:
    """A reader that keeps looking, and must find each version whole from the moment that it is listed."""
    done, seen = threading.Event(), set[int]()

    def read() -> None:
        while not done.wait(0.1):
            try:
                for number in set(datasets(store).index("drill").get("drill", ())) - seen:
                    shards = datasets(store).read("drill", number).shards
                    assert sum(len(read_table(store, shard.file)) for shard in shards) == len(SPLITS) * TAKE_FRAMES
                    seen.add(number)
            except Exception as error:
                if not is_outage(error):
                    raise

    with ThreadPoolExecutor() as pool:
        reader = pool.submit(read)
        try:
            yield
            wait_for(lambda: seen or reader.done())
        finally:
            done.set()
        reader.result()


def _s3_port() -> int:
    return int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2])


@contextmanager
def services(root: Path) -> Iterator[tuple[Client, ExitStack, str]]:
    for name in [name for name in os.environ if name.startswith(("AWS_", "PREFECT_", "ETCH_"))]:
        del os.environ[name]
    for folder in ("s3", "disk", "site"):
        (root / folder).mkdir()
    (root / "site/sitecustomize.py").write_text(SITECUSTOMIZE)
    os.environ |= s3_environment(free_port()) | {"PREFECT_HOME": str(root / "prefect"), "OMP_NUM_THREADS": "1"}
    sys.path.insert(0, str(root / "site"))
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
    from distributed import WorkerPlugin

    from etch_flows import tether
    from etch_flows.cluster import local_cluster
    from etch_flows.resources import Resources
    from etch_flows.server_process import start_server
    from etch_tasks.orchestrator import PREFECT_API_URL, temporary_settings

    class Recorder(WorkerPlugin):  # type: ignore[misc]
        def setup(self, worker: object) -> None:
            record_work(root / "journal")

    with ExitStack() as stack:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", root / "disk"], check=True)
        stack.callback(lambda: subprocess.run(["umount", "--lazy", root / "disk"], check=True))
        os.environ["PREFECT_API_URL"], server = start_server(0, standing=False)
        stack.callback(tether.stop, server)
        stack.enter_context(temporary_settings({PREFECT_API_URL: os.environ["PREFECT_API_URL"]}))
        FORK.set_forkserver_preload(
            ["etch_flows.refresh", "torch._dynamo", "s3fs", "etch_flows.bench.inputs", "etch_flows.worker_imports"]
        )
        forkserver.ensure_running()
        stack.enter_context(seaweed(root / "s3"))
        gateway = stack.enter_context(ExitStack())
        bucket = gateway.enter_context(s3_gateway(root / "s3", _s3_port()))
        client = stack.enter_context(Client(stack.enter_context(local_cluster(Resources(workers=2, device="cpu")))))
        client.register_plugin(Recorder())
        yield client, gateway, bucket


def main(rounds: int = 4, seed: int = 0, only: tuple[str, ...] = (), first: int = 1) -> None:
    """Five faults come once, and then four rounds of seven make 33."""
    kinds = list(only) * rounds or ONCE + EACH_ROUND * rounds
    with TemporaryDirectory() as folder, services(root := Path(folder)) as (client, gateway, bucket):
        for take in range(len(SPLITS)):
            for number in range(TAKE_FRAMES):
                write_frame(root, f"take{take}/take/{number}", dressed_person(take * TAKE_FRAMES + number))
        (root / "takes.csv").write_text("subject,split\n" + "".join(f"take{n},{s}\n" for n, s in enumerate(SPLITS)))
        for name in ("scans", "bodies", "takes.csv"):
            fsspec.filesystem("s3").put(str(root / name), f"{bucket}/source/{name}", recursive=True)

        def new_drill(number: int, kind: str) -> Drill:
            (root / "journal").write_text("")
            rng = random.Random(f"{seed} {number} {kind}")
            on_s3 = kind == "stop_s3" or (kind in ("kill_worker", "kill_flow") and rng.random() < 0.5)
            place = bucket if on_s3 else root / "disk" if kind == "fill_disk" else root
            store = Store.open(f"{place}/store{number}", create=True)
            return Drill(root, store, f"{bucket}/source" if on_s3 else folder, client, gateway, rng)

        clean = new_drill(0, "clean")
        clean.succeed(clean.start())
        for number, kind in list(enumerate(kinds, 1))[first - 1 :]:
            drill, start = new_drill(number, kind), time.monotonic()
            client.wait_for_workers(2)
            with reading(drill.store):
                outcome = getattr(drill, kind)()
                drill.succeed(drill.start())
            assert drill.rows().equals(clean.rows()), "the rows differ from a clean run's"
            assert not drill.finished.intersection(drill.journal()), "a finished shard was computed again"
            for frame in drill.set_aside:
                (root / f"scans/{frame}.ply").unlink()
            where = "S3" if drill.store.url.startswith("s3") else "disk"
            seconds, kept = time.monotonic() - start, len(drill.finished)
            print(f"{number:2} {kind:<18} on {where:<4}: {outcome}; {kept} frames kept; {seconds:.0f} s", flush=True)
    print(f"Drills {first} to {len(kinds)} ended with the {len(SPLITS) * TAKE_FRAMES} rows of a clean run.")


if __name__ == "__main__":
    cyclopts.run(main)
