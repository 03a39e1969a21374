"""Preprocessing speed and memory: 80,000-face scans from disk to shards, through the flow, on one worker.

    python -m benchmarks.preprocess [--frames 512]

The scans are generated people, subdivided, as PLY files; their true bodies are parameter files. A first run of one
frame starts the server and compiles, and is timed apart.
"""

import resource
import time
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import cyclopts
import numpy as np
import psutil
from distributed import Client
from trimesh.remesh import subdivide

from etch_core.datasets.selection import Selection
from etch_core.datasets.settings import DatasetSettings
from etch_core.datasets.source import Frame
from etch_core.datasets.synthetic.people import dressed_person
from etch_core.mesh import Mesh
from etch_core.scans.writing import ply_bytes
from etch_flows.cluster import shared_cluster
from etch_flows.preprocess import preprocess
from etch_flows.resources import Resources

FACES = 80_000
PEOPLE = 8
TAKE_FRAMES = 128


def write_frame(root: Path, name: str, frame: Frame) -> None:
    """Into `root/scans` and `root/bodies`."""
    for folder in ("scans", "bodies"):
        (root / folder / name).parent.mkdir(parents=True, exist_ok=True)
    (root / f"scans/{name}.ply").write_bytes(ply_bytes(frame.scan))
    true = frame.body and frame.body.parameters
    assert true
    np.savez(root / f"bodies/{name}.npz", model_type="open", betas=true.betas, pose=true.pose, transl=true.transl)


def cpu_seconds() -> float:
    """Of the flow, the server and the workers."""
    own = psutil.Process()
    return float(sum(sum(process.cpu_times()[:2]) for process in [own, *own.children(recursive=True)]))


def main(frames: int = 512) -> None:
    large_enough = (person for person in map(dressed_person, count()) if 4 * len(person.scan.faces) >= FACES)
    people = [Frame(Mesh(*subdivide(p.scan.vertices, p.scan.faces)), p.body) for p in islice(large_enough, PEOPLE)]
    with TemporaryDirectory() as folder, shared_cluster(Resources(store=f"{folder}/store", workers=1)) as resources:
        for number in range(frames):
            write_frame(Path(folder), f"subject/take{number // TAKE_FRAMES}/{number}", people[number % PEOPLE])
        settings = DatasetSettings(kind="folder", source=f"{folder}/scans", bodies=f"{folder}/bodies")

        start = time.perf_counter()
        preprocess("first", settings, Selection(frame=("0",)), resources)
        print(f"Starting the server, and the worker's first frame: {time.perf_counter() - start:.1f} s")

        start, cpu_start = time.perf_counter(), cpu_seconds()
        result = preprocess("all", settings, resources=resources)
        seconds, cpu = time.perf_counter() - start, cpu_seconds() - cpu_start
        with Client(resources.scheduler) as client:
            [peak_kb] = client.run(lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss).values()

    size = sum(shard.file.size for shard in result.dataset.shards)
    print(f"{result.computed} frames of {np.mean([len(person.scan.faces) for person in people]):,.0f} faces on average")
    print(f"{result.computed / seconds:.2f} frames/s by the clock")
    print(f"{result.computed / cpu:.2f} frames per CPU second of all processes")
    print(f"{peak_kb / 1e6:.2f} GB peak in the worker; {size / result.computed / 1e3:.0f} kB stored a frame")


if __name__ == "__main__":
    cyclopts.run(main)
