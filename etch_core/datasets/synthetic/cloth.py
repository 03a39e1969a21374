"""Three kinds of surface, each wrapped around the posed body anew for every frame.

A shell follows the skin, a tube hangs around a limb or the trunk, and a lump is a convex hull.
"""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import ConvexHull

from etch_core.datasets.synthetic.anatomy import Anatomy
from etch_core.jit import kernel
from etch_core.mesh import Mesh, unit

TUBE_SIDES = 32
_SMOOTHING_ROUNDS = 8


@dataclass(frozen=True, eq=False)
class Wearer:
    body: Mesh
    normals: Float[np.ndarray, "vertices 3"]
    down: Float[np.ndarray, "3"]
    """Where cloth falls: gravity, tilted by the motion."""


@dataclass(frozen=True, eq=False)
class Shell:
    anatomy: Anatomy
    ease_m: Float[np.ndarray, "vertices"]
    tension: Float[np.ndarray, "vertices"]
    """From 0, which keeps every detail of the skin, to 1, which bridges its hollows."""
    sag: float

    def wrap(self, wearer: Wearer) -> Mesh:
        ease_m = self.ease_m * (1 + self.sag * (self.anatomy.on_head[:, 1] < -1) * (wearer.normals @ wearer.down))
        graph = self.anatomy.neighbour_starts, self.anatomy.neighbours
        return Mesh(_stretch(wearer.body.vertices, wearer.normals, ease_m, self.tension, *graph), wearer.body.faces)


@dataclass(frozen=True, eq=False)
class Tube:
    rings: Int[np.ndarray, "rings members"]
    """The body's vertices that each ring goes around."""
    back_and_front: Int[np.ndarray, "2"]
    """Two vertices that tell which way the first ring faces."""
    ease_m: Float[np.ndarray, "rings"]
    flare: float
    """The slope at which cloth leaves the ring above: negative tapers, positive flares."""
    droop: float
    max_slack_m: float
    folds: Float[np.ndarray, "rings sides"]
    """How far the cloth waves in and out, as a share of its gap to the body."""
    opening: int = 0
    """How many sides are left out, to either side of the front."""
    hem_recess: float = 0.0
    """Scans close a hem; this is how far up inside, in ring spacings."""

    def wrap(self, wearer: Wearer) -> Mesh:
        members = wearer.body.vertices[self.rings]
        centres = members.mean(axis=1)
        steps = np.gradient(centres, axis=0)
        axes = unit(steps + 0.5 * np.roll(steps, 1, axis=0) * (np.arange(len(steps)) > 0)[:, None])
        back, front = wearer.body.vertices[self.back_and_front]
        settings = self.ease_m, self.flare, self.droop, self.max_slack_m, self.folds
        surface = _hang(members - centres[:, None], centres, axes, front - back, wearer.down, *settings)
        ends = [centres[0], centres[-1] - self.hem_recess * steps[-1]]
        rings = len(self.rings)
        grid = np.vstack([np.full(TUBE_SIDES, rings * TUBE_SIDES), np.arange(rings * TUBE_SIDES).reshape(rings, -1)])
        grid = np.vstack([grid, grid[:1] + 1])
        beside = np.roll(grid, -1, axis=1)
        faces = np.stack([grid[:-1], beside[:-1], beside[1:], grid[:-1], beside[1:], grid[1:]], axis=-1)
        faces = faces[:, self.opening : TUBE_SIDES - self.opening].reshape(-1, 3)
        return Mesh(np.vstack([surface.reshape(-1, 3), ends]), faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)])


@dataclass(frozen=True, eq=False)
class Lump:
    vertices: Int[np.ndarray, "members"]
    ease_m: Float[np.ndarray, "members"]
    drop_m: float = 0.0
    """How far the lump hangs, like a ponytail."""

    def wrap(self, wearer: Wearer) -> Mesh:
        points = wearer.body.vertices[self.vertices] + self.ease_m[:, None] * wearer.normals[self.vertices]
        if self.drop_m:
            points = np.vstack([points, (points + points.mean(axis=0)) / 2 + self.drop_m * wearer.down])
        hull = ConvexHull(points, qhull_options="QJ")
        inward = np.einsum("fi,fi->f", Mesh(points, hull.simplices).face_vectors(), hull.equations[:, :3]) < 0
        return Mesh(points, np.where(inward[:, None], hull.simplices[:, ::-1], hull.simplices))


@kernel
def _stretch(
    skin: Float[np.ndarray, "vertices 3"],
    normals: Float[np.ndarray, "vertices 3"],
    ease_m: Float[np.ndarray, "vertices"],
    tension: Float[np.ndarray, "vertices"],
    starts: Int[np.ndarray, "vertices+1"],
    neighbours: Int[np.ndarray, "edges"],
) -> Float[np.ndarray, "vertices 3"]:
    """Smooths the surface, but never lets it come nearer to the skin than its ease."""
    cloth = skin.copy()
    for round_ in range(_SMOOTHING_ROUNDS + 1):
        for vertex in range(len(skin)):
            if round_ and tension[vertex] == 0:
                continue
            gap = 0.0
            for axis in range(3):
                if round_:
                    total = 0.0
                    for edge in range(starts[vertex], starts[vertex + 1]):
                        total += cloth[neighbours[edge], axis]
                    mean = total / (starts[vertex + 1] - starts[vertex])
                    cloth[vertex, axis] += 0.6 * tension[vertex] * (mean - cloth[vertex, axis])
                gap += (cloth[vertex, axis] - skin[vertex, axis]) * normals[vertex, axis]
            if gap < ease_m[vertex] or round_ == 0:
                for axis in range(3):
                    cloth[vertex, axis] += (ease_m[vertex] - gap) * normals[vertex, axis]
    return cloth


@kernel
def _dot(a: Float[np.ndarray, "3"], b: Float[np.ndarray, "3"]) -> float:
    return float(a[0] * b[0] + a[1] * b[1] + a[2] * b[2])


@kernel
def _hang(
    members: Float[np.ndarray, "rings members 3"],
    centres: Float[np.ndarray, "rings 3"],
    axes: Float[np.ndarray, "rings 3"],
    forward: Float[np.ndarray, "3"],
    down: Float[np.ndarray, "3"],
    ease_m: Float[np.ndarray, "rings"],
    flare: float,
    droop: float,
    max_slack_m: float,
    folds: Float[np.ndarray, "rings sides"],
) -> Float[np.ndarray, "rings sides 3"]:
    """Each ring is the convex outline of its part of the body and of the cloth that falls from the ring above."""
    rings, sides = folds.shape
    surface, outward = np.empty((rings, sides, 3)), np.empty((sides, 3))
    skin, cloth, fall = np.empty(sides), np.empty(sides), np.zeros(3)
    cosines, sines = np.cos(np.arange(sides) * 2 * np.pi / sides), np.sin(np.arange(sides) * 2 * np.pi / sides)
    for ring in range(rings):
        axis, along = axes[ring], _dot(forward, axes[ring])
        size = math.sqrt(max(_dot(forward, forward) - along**2, 1e-12))
        step = 0.0
        for i in range(3):
            forward[i] = (forward[i] - along * axis[i]) / size
            fall[i] = centres[max(ring - 1, 0), i] - centres[ring, i]
            step += fall[i] ** 2
        step = math.sqrt(step)
        for side in range(sides):
            for i in range(3):
                across = axis[(i + 1) % 3] * forward[(i + 2) % 3] - axis[(i + 2) % 3] * forward[(i + 1) % 3]
                outward[side, i] = cosines[side] * forward[i] + sines[side] * across
            skin[side] = 0.0
            for member in range(members.shape[1]):
                skin[side] = max(skin[side], _dot(members[ring, member], outward[side]))
            lowness = _dot(outward[side], down)
            fallen = cloth[side] + _dot(fall, outward[side]) + step * (flare + droop * lowness) if ring else 0.0
            cloth[side] = max(skin[side] + ease_m[ring] * (1 + 0.8 * lowness), min(fallen, skin[side] + max_slack_m))
        for side in range(sides):
            to_skin = to_cloth = np.inf
            for turn in range(1 - sides // 4, sides // 4):
                to_skin = min(to_skin, skin[(side + turn) % sides] / cosines[turn])
                to_cloth = min(to_cloth, cloth[(side + turn) % sides] / cosines[turn])
            radius = to_cloth + min(to_cloth - to_skin, 0.05) * folds[ring, side]
            for i in range(3):
                surface[ring, side, i] = centres[ring, i] + radius * outward[side, i]
    return surface
