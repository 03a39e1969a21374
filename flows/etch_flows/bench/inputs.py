"""Generated people, as the benchmarks' scans."""

from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

import igl
import numpy as np
from jaxtyping import Float

from etch_core.datasets.rows import DEFAULT_POINTS
from etch_core.datasets.source import Frame
from etch_core.datasets.synthetic.people import dressed_person
from etch_core.datasets.synthetic.source import SyntheticSource
from etch_core.mesh import Mesh, lengths
from etch_core.scans.sampling import sample_points
from etch_core.scans.writing import ply_bytes

FACES = 80_000


@cache
def scanned_person(seed: int) -> Frame:
    return _as_scanned(dressed_person(seed))


def _as_scanned(frame: Frame) -> Frame:
    """With as many faces as a scanner gives: the largest are quartered until there are enough."""
    scan = frame.scan
    while (splits := min(-((len(scan.faces) - FACES) // 3), len(scan.faces) // 2)) > 0:
        order = np.argsort(-lengths(scan.face_vectors()))
        vertices, quarters = igl.upsample(scan.vertices, scan.faces[order[:splits]])
        scan = Mesh(np.ascontiguousarray(vertices), np.vstack([quarters, scan.faces[order[splits:]]]))
    return replace(frame, scan=scan)


def cloud(seed: int) -> Float[np.ndarray, "points 3"]:
    return sample_points(scanned_person(seed).scan, DEFAULT_POINTS, np.random.default_rng(seed)).points


def take(frames: int) -> list[Frame]:
    """One person in motion, for up to 64 frames."""
    source = SyntheticSource(600)
    listed = source.list_frames().frames
    [(longest, _)] = Counter(ref.subject for ref in listed).most_common(1)
    return [_as_scanned(source.load(ref)) for ref in [ref for ref in listed if ref.subject == longest][:frames]]


def write_frame(root: Path, name: str, frame: Frame) -> None:
    """Into `root/scans` and `root/bodies`."""
    for folder in ("scans", "bodies"):
        (root / folder / name).parent.mkdir(parents=True, exist_ok=True)
    (root / f"scans/{name}.ply").write_bytes(ply_bytes(frame.scan))
    true = frame.body and frame.body.parameters
    assert true
    np.savez(root / f"bodies/{name}.npz", model_type="open", betas=true.betas, pose=true.pose, transl=true.transl)
