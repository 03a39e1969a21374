"""MakeHuman clothes and hair, which are pinned to the vertices of its base mesh."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int

from etch_core.mesh import SurfacePoints
from etch_core.scans.reading import read_scan


@dataclass(frozen=True, eq=False)
class Garment:
    name: str
    pins: SurfacePoints
    offsets: Float[np.ndarray, "vertices 3"]
    gauges: Float[np.ndarray, "3 3"]
    """For each axis, two base vertices and their distance on the body that the offsets were made for."""
    faces: Int[np.ndarray, "faces 3"]
    hides: Int[np.ndarray, "hidden"]

    def on(self, base: Float[np.ndarray, "base_vertices 3"]) -> Float[np.ndarray, "vertices 3"]:
        scale = [abs(base[int(a), axis] - base[int(b), axis]) / size for axis, (a, b, size) in enumerate(self.gauges)]
        return np.asarray(self.pins.interpolate(base) + self.offsets * scale)


def read_garment(path: Path) -> Garment:
    head, _, hidden = path.read_text(encoding="utf-8").partition("delete_verts")
    lines = [line.split() for line in head.splitlines() if line.strip()]
    settings = {line[0]: line[1:] for line in lines if not line[0].isdigit()}
    rows = np.array(
        [line if len(line) > 1 else line * 3 + list("100000") for line in lines if line[0].isdigit()], float
    )
    ranges = re.findall(r"(\d+)(?: - (\d+))?", hidden)
    return Garment(
        name=path.stem,
        pins=SurfacePoints(rows[:, :3].astype(int), rows[:, 3:6]),
        offsets=rows[:, 6:],
        gauges=np.array([settings.get(f"{axis}_scale", (0, 0, 1)) for axis in "xyz"], float),
        faces=read_scan(path.with_name(settings["obj_file"][0])).faces,
        hides=np.array([i for first, last in ranges for i in range(int(first), int(last or first) + 1)], int),
    )
