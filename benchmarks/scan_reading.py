"""CPU time and peak memory of reading scans: `python -m benchmarks.scan_reading [POINTS]`."""

import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import trimesh

from etch_core.scans.reading import read_scan
from etch_core.scans.sampling import sample_points

_BLOCK = 100_000


def _large_files(count: int) -> Iterator[tuple[str, bytes, list[bytes]]]:
    """Each file's name, its header, and blocks that are repeated to reach the size. Meshes have two faces a point."""
    rng = np.random.default_rng(0)
    points, faces = rng.random((_BLOCK, 3)) + 5e6, rng.integers(0, count, (2 * _BLOCK, 3))
    binary_faces = np.insert(faces.astype("<i4").view("u1"), 0, 3, axis=1).tobytes()

    def text(template: str, rows: np.ndarray) -> bytes:
        return (template * len(rows) % tuple(rows.ravel().tolist())).encode()

    def ply(encoding: str, face_count: int) -> bytes:
        axes = "".join(f"property double {axis}\n" for axis in "xyz")
        face = f"element face {face_count}\nproperty list uchar int vertex_indices\n"
        return f"ply\nformat {encoding} 1.0\nelement vertex {count}\n{axes}{face}end_header\n".encode()

    rows = text("%.6f %.6f %.6f\n", points)
    pcd = f"FIELDS x y z\nSIZE 8 8 8\nTYPE F F F\nPOINTS {count}\nDATA binary\n"
    yield "cloud.ply", ply("binary_little_endian", 0), [points.tobytes()]
    yield "cloud.pcd", pcd.encode(), [points.tobytes()]
    yield "cloud.xyz", b"", [rows]
    yield "mesh.ply", ply("binary_little_endian", 2 * count), [points.tobytes(), binary_faces]
    yield "mesh-ascii.ply", ply("ascii", 2 * count), [rows, text("3 %d %d %d\n", faces)]
    yield "mesh.obj", b"", [text("v %.6f %.6f %.6f\n", points), text("f %d %d %d\n", faces + 1)]


def _read(path: Path, repeats: int) -> str:
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        scan = read_scan(path)
        seconds.append(time.process_time() - start)
    sample_points(scan, 5000, np.random.default_rng(0))
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    size = f"{len(scan.vertices):>11,} points {len(scan.faces):>11,} faces {path.stat().st_size / 1e6:7.1f} MB"
    return f"{path.name:<16}{size} {np.median(seconds):8.4f} s {peak_gb:5.2f} GB"


def main(count: int) -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh_process,
    ):
        for name, rings in (("scan.obj", 200), ("body.obj", 84)):
            trimesh.creation.torus(0.6, 0.2, rings, rings).export(Path(folder, name))
            print(fresh_process.submit(_read, Path(folder, name), 21).result())
        for name, header, blocks in _large_files(count):
            with (path := Path(folder, name)).open("wb") as file:
                file.writelines([header, *(block for block in blocks for _ in range(count // _BLOCK))])
            print(fresh_process.submit(_read, path, 1).result())
            path.unlink()


if __name__ == "__main__":
    main(_BLOCK * (int(sys.argv[1]) // _BLOCK) if sys.argv[1:] else 20_000_000)
