"""Reading scans: those of a person beside trimesh, and the largest with their peak memory."""

import re
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import trimesh

from etch_core.datasets.rows import DEFAULT_POINTS
from etch_core.mesh import Mesh
from etch_core.scans.reading import read_scan
from etch_core.scans.sampling import sample_points
from etch_flows.bench.inputs import FACES, scanned_person
from etch_flows.bench.timing import Stopwatch, Timing

_POINTS, _BLOCK = 20_000_000, 100_000


def large_files(count: int) -> Iterator[tuple[str, list[bytes]]]:
    """Each file's name and its pieces, which repeat to reach the size. Meshes have two faces a point."""
    rng, repeats = np.random.default_rng(0), count // _BLOCK
    points, faces = rng.random((_BLOCK, 3)) + 5e6, rng.integers(0, _BLOCK, (2 * _BLOCK, 3))

    def text(template: str, rows: np.ndarray) -> bytes:
        return (template * len(rows) % tuple(rows.ravel().tolist())).encode()

    def ply(face_count: int) -> list[bytes]:
        axes = "".join(f"property double {axis}\n" for axis in "xyz")
        face = f"element face {face_count}\nproperty list uchar int vertex_indices\n"
        header = f"ply\nformat binary_little_endian 1.0\nelement vertex {count}\n{axes}{face}end_header\n"
        return [header.encode(), *[points.tobytes()] * repeats]

    yield "cloud.ply", ply(0)
    yield "cloud.xyz", [text("%.6f %.6f %.6f\n", points)] * repeats
    yield "mesh.ply", ply(2 * count) + [np.insert(faces.astype("<i4").view("u1"), 0, 3, axis=1).tobytes()] * repeats
    # Counted back from each block's end, since an OBJ that leaves most vertices without a face is taken as cut off.
    yield "mesh.obj", [text("v %.6f %.6f %.6f\n", points) + text("f %d %d %d\n", faces - _BLOCK)] * repeats


def _read(watch: Stopwatch, path: Path) -> tuple[float, float]:
    """The seconds, and the peak memory in gigabytes once the scan has also been sampled."""
    scans: list[Mesh] = []
    seconds = watch.once(lambda: scans.append(read_scan(path)))
    sample_points(scans[0], DEFAULT_POINTS, np.random.default_rng(0))
    # Unlike `getrusage`, this leaves out the memory of the parent.
    peak_kb = (
        re.search(r"VmHWM:\s*(\d+)", status.read_text()) if (status := Path("/proc/self/status")).exists() else None
    )
    return seconds, int(peak_kb[1]) / 1e6 if peak_kb else float("nan")


def measure(watch: Stopwatch, quick: bool) -> Iterator[Timing]:
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh_process,
    ):
        scan = scanned_person(0).scan
        for suffix in ("obj", "ply", "glb", "stl"):
            trimesh.Trimesh(scan.vertices, scan.faces, process=False).export(path := Path(folder, f"scan.{suffix}"))
            own, peer = (
                watch.median([partial(read, path)] * 5) for read in (read_scan, partial(trimesh.load, process=False))
            )
            yield Timing(f"{suffix.upper()}, {FACES:,} faces", own, "trimesh", peer)
        for name, pieces in () if quick else large_files(_POINTS):
            with (path := Path(folder, name)).open("wb") as file:
                file.writelines(pieces)
            seconds, peak_gb = fresh_process.submit(_read, watch, path).result()
            note = f"{path.stat().st_size / 1e6:,.0f} MB; {peak_gb:.2f} GB of memory at the peak"
            yield Timing(f"{name}, {_POINTS:,} points", seconds, "reading its bytes", watch.once(path.read_bytes), note)
            path.unlink()
