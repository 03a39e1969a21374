"""How long each page of the dashboard takes in a store of 1,000 runs of 2,000 frames.

    python -m benchmarks.dashboard STORE

STORE is a folder with an evaluation in it, such as `etch demo` leaves. A copy of it is filled with variations of its
newest run, for eight models. No two have the same frames, which is the hard case for trends.
"""

import shutil
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np
import psutil
import pyarrow as pa

from etch_core.evaluation.runs import read_run
from etch_core.evaluation.scores import by_subset, score
from etch_core.store.evaluations import all_evaluations
from etch_core.store.files import Store
from etch_core.store.records import Evaluation
from etch_core.store.tables import to_parquet

RUNS, FRAMES = 1000, 2000


def fill(store: Store) -> Evaluation:
    """Returns the last run. Its frames repeat those of the real one, so each has a 3D view."""
    rng, real = np.random.default_rng(0), read_run(store, all_evaluations(store)[-1])
    number = np.arange(FRAMES)
    frames = real.frames.iloc[number % len(real.frames)].reset_index(drop=True)
    frames = frames.assign(subject=(number // 50).astype(str), sequence=(number // 10).astype(str), message="")
    for run in range(1, RUNS + 1):
        errors = np.where(rng.random(FRAMES) < 0.001, np.nan, rng.lognormal(0.3, 0.4, FRAMES))
        frames = frames.assign(
            frame_key=number + run, v2v_cm=errors, status=np.where(np.isnan(errors), "failed", "scored")
        )
        evaluation = real.evaluation.model_copy(
            update={
                "id": f"{run:032x}",
                "model": f"model-{run % 8}@{run}",
                "created": real.evaluation.created + timedelta(seconds=run),
                "scores": {name: score(members) for name, members in by_subset(frames).items()},
                "work": tuple(f"fits/{shard:032x}.parquet" for shard in range(400)),
            }
        )
        store.create(evaluation.metrics_path, to_parquet(pa.Table.from_pandas(frames)))
        store.create_record(f"evaluations/{evaluation.id}.json", evaluation)
    return evaluation


def main(source: str) -> None:
    with TemporaryDirectory() as folder:
        store = Store.open(shutil.copytree(source, f"{folder}/store"))
        last, real = fill(store), all_evaluations(Store.open(source))[-1]
        run, frame = f"/runs/{last.id}", f"/runs/{last.id}/frames/{RUNS + 1}"
        paths = [
            "/", "/runs", "/trends", "/trends?last=all", f"/compare?before={1:032x}&after={last.id}", run,
            f"{run}/frames", frame, f"{frame}/picture.png", f"{run}/tables.csv", "/datasets",
            f"/datasets/{real.dataset}", "/models", *[f"/models/{real.model}"] * ("@" in real.model),
        ]  # fmt: skip
        command = [str(Path(sys.executable).with_name("etch")), "dashboard", "--port", "0", "--store", store.url]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout
                time_pages(server.stdout.readline().split()[-1], paths, psutil.Process(server.pid))
            finally:
                server.terminate()


def time_pages(address: str, paths: list[str], server: psutil.Process) -> None:
    def cpu_s() -> float:
        return float(sum(server.cpu_times()[:2]))

    print(f"Start: {cpu_s():.1f} s of CPU\nSeconds, wall (the server's CPU): first visit, second visit")
    with httpx.Client(base_url=address, timeout=None, trust_env=False) as client:
        for path in paths:
            for _ in range(2):
                wall, cpu = time.perf_counter(), cpu_s()
                client.get(path).raise_for_status()
                print(f"{time.perf_counter() - wall:.2f} ({cpu_s() - cpu:.2f})", end="  ")
            print(path)
    print(f"Memory: {server.memory_info().rss / 1e6:.0f} MB")


if __name__ == "__main__":
    main(sys.argv[1])
