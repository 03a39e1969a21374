"""Puts sewn cloth on a posed body: it is skinned, and then left to fall until seams, stiffness and skin hold it.

Cloth meets only the part of the body that it started on, so a limb that passes through another tears nothing.
Lengths are in metres.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree

from etch_core.body.model import open_body
from etch_core.datasets.synthetic.anatomy import anatomy_of
from etch_core.jit import kernel, subroutine
from etch_core.mesh import Mesh, lengths

Points = Float[np.ndarray, "vertices 3"]
PerVertex = Float[np.ndarray, "vertices"]
_IRONING_ROUNDS, _FALLING_ROUNDS = 14, 24


@dataclass(frozen=True, eq=False)
class Figure:
    """A person with the open body's mesh."""

    at_rest: Mesh
    posed: Mesh
    weights: Float[np.ndarray, "skin joints"]
    moves: Float[np.ndarray, "joints 3 4"]

    @cached_property
    def rest_normals(self) -> Float[np.ndarray, "skin 3"]:
        return self.at_rest.vertex_normals()

    @cached_property
    def posed_normals(self) -> Float[np.ndarray, "skin 3"]:
        return self.posed.vertex_normals()

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.at_rest.vertices, balanced_tree=False, compact_nodes=False)

    def nearest_at_rest(self, points: Points) -> Int[np.ndarray, "vertices"]:
        return np.asarray(self._tree.query(points, eps=0.3)[1])


@dataclass(frozen=True, eq=False)
class Sewn:
    """A garment around a figure at rest."""

    cloth: Mesh
    over: Int[np.ndarray, "vertices"]
    """The vertex of the skin that each lies over."""
    shaped: PerVertex
    """1 where the pattern gives the form, and 0 where the cloth only spans between such places."""
    fastened: PerVertex
    """1 at a waistband or a cuff, and 0 where the cloth is free."""

    @cached_property
    def edges(self) -> Int[np.ndarray, "edges 2"]:
        """The hem's may be missing, which does no harm."""
        pairs = np.stack([self.cloth.faces.ravel(), np.roll(self.cloth.faces, 1, axis=1).ravel()], axis=1)
        return pairs[pairs[:, 0] < pairs[:, 1]]


@dataclass(frozen=True)
class Fabric:
    fall_m: float
    """How far gravity pulls it in each round."""
    stiffness: float
    """From 0, which crumples, to 1, which bends only in wide curves."""
    memory: float
    """The share of the way back to its sewn form that it goes in each round."""


class Draped(NamedTuple):
    cloth: Mesh
    over: Int[np.ndarray, "vertices"]
    gap_m: PerVertex


class _Obstacle(NamedTuple):
    skin: Float[np.ndarray, "skin 3"]
    normals: Float[np.ndarray, "skin 3"]
    clearance_m: Float[np.ndarray, "skin"]
    neighbour_starts: Int[np.ndarray, "skin+1"]
    neighbours: Int[np.ndarray, "skin_edges"]


def drape(
    sewn: Sewn, fabric: Fabric, figure: Figure, clearance_m: Float[np.ndarray, "skin"], down: Float[np.ndarray, "3"]
) -> Draped:
    """The cloth stays `clearance_m` off the skin, which leaves room for what is worn beneath."""
    anatomy, edges, over = anatomy_of(open_body()), sewn.edges, sewn.over.copy()
    rest = _Obstacle(
        figure.at_rest.vertices, figure.rest_normals, clearance_m, anatomy.neighbour_starts, anatomy.neighbours
    )
    pattern, slack = sewn.cloth.vertices, np.full(len(edges), np.inf)
    ironed = _settle(pattern, 0 * pattern, sewn.shaped, edges, slack, 1.0, 0 * down, _IRONING_ROUNDS, rest, over)[0]

    moves = figure.weights[over] @ figure.moves.reshape(-1, 12)
    moves = _spread(moves, edges, 3 + int(8 * fabric.stiffness)).reshape(-1, 3, 4)
    skinned = np.einsum("vij,vj->vi", moves[..., :3], ironed) + moves[..., 3]
    posed = rest._replace(skin=figure.posed.vertices, normals=figure.posed_normals)
    hold, seams_m = np.maximum(sewn.fastened, fabric.memory), lengths(ironed[edges[:, 0]] - ironed[edges[:, 1]])
    cloth, gap_m = _settle(
        skinned, skinned, hold, edges, seams_m, fabric.stiffness, fabric.fall_m * down, _FALLING_ROUNDS, posed, over
    )
    return Draped(Mesh(cloth, sewn.cloth.faces), over, gap_m)


@kernel
def _spread(
    values: Float[np.ndarray, "vertices channels"], edges: Int[np.ndarray, "edges 2"], rounds: int
) -> Float[np.ndarray, "vertices channels"]:
    """In place."""
    for _ in range(rounds):
        for edge in range(len(edges)):
            a, b = edges[edge, 0], edges[edge, 1]
            for channel in range(values.shape[1]):
                flow = 0.15 * (values[b, channel] - values[a, channel])
                values[a, channel] += flow
                values[b, channel] -= flow
    return values


@kernel
def _settle(
    start: Points,
    form: Points,
    hold: PerVertex,
    edges: Int[np.ndarray, "edges 2"],
    longest_m: Float[np.ndarray, "edges"],
    stiffness: float,
    fall: Float[np.ndarray, "3"],
    rounds: int,
    body: _Obstacle,
    over: Int[np.ndarray, "vertices"],
) -> tuple[Points, PerVertex]:
    """Stiffness evens out the cloth's departure from `form`, and `hold` draws it back to `start`.

    `over` follows the cloth as it slides. Also returns the gap to the skin.
    """
    cloth, gaps = start.copy(), np.empty(len(start))
    for _ in range(rounds):
        for edge in range(len(edges)):
            a, b = edges[edge, 0], edges[edge, 1]
            length = math.sqrt(_square_distance(cloth, a, cloth, b))
            strain = 0.5 * max(1 - longest_m[edge] / (length + 1e-9), 0.0)
            for axis in range(3):
                along = cloth[b, axis] - cloth[a, axis]
                flow = strain * along + 0.1 * stiffness * (along - form[b, axis] + form[a, axis])
                cloth[a, axis] += flow
                cloth[b, axis] -= flow
        for vertex in range(len(cloth)):
            for axis in range(3):
                cloth[vertex, axis] += fall[axis]
                cloth[vertex, axis] += hold[vertex] * (start[vertex, axis] - cloth[vertex, axis])
            nearest = was = over[vertex]
            least = _square_distance(cloth, vertex, body.skin, was)
            for slot in range(body.neighbour_starts[was], body.neighbour_starts[was + 1]):
                square = _square_distance(cloth, vertex, body.skin, body.neighbours[slot])
                if square < least:
                    least, nearest = square, body.neighbours[slot]
            gap = 0.0
            for axis in range(3):
                gap += (cloth[vertex, axis] - body.skin[nearest, axis]) * body.normals[nearest, axis]
            over[vertex], gaps[vertex] = nearest, max(gap, body.clearance_m[nearest])
            for axis in range(3):
                cloth[vertex, axis] += (gaps[vertex] - gap) * body.normals[nearest, axis]
    return cloth, gaps


@subroutine
def _square_distance(these: Points, this: int, those: Points, that: int) -> float:
    x, y, z = these[this, 0] - those[that, 0], these[this, 1] - those[that, 1], these[this, 2] - those[that, 2]
    return float(x * x + y * y + z * z)
