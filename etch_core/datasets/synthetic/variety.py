"""Departures from the open body and from its tailor, so that a network cannot learn either by heart.

A person gets proportions, joints and skinning that no parameters give, and wears clothes that were cut for a slightly
different figure. Lengths are in metres.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from jaxtyping import Float
from scipy.sparse import csr_array

from etch_core.body.model import open_body
from etch_core.body.skeleton import BODY_JOINTS, JOINT, OFFSET_FROM_BONE_CM
from etch_core.datasets.synthetic.anatomy import ANKLE, WRIST, anatomy_of
from etch_core.datasets.synthetic.cloth import Shell, Tube
from etch_core.datasets.synthetic.draping import Figure
from etch_core.datasets.synthetic.outfits import Outfit
from etch_core.fitting.rig import pose_rig, vertex_rig
from etch_core.mesh import Mesh, lengths

Field = Float[np.ndarray, "vertices 3"]
# Cloth with this much ease is free to lie elsewhere than over the skin that it was cut for.
_FREE_EASE_M = 0.005
_SQUEEZE_M = 0.003


@dataclass(frozen=True, eq=False)
class Figures:
    body: Figure
    dummy: Mesh
    """What the clothes are wrapped around. It is the body wherever the skin is bare."""


def resized(outfit: Outfit, rng: np.random.Generator) -> Outfit:
    bare = outfit.name == "tight" and rng.random() < 0.35
    size = 0.2 * rng.random() if bare else np.exp(rng.normal(-0.2, 0.3))
    pieces = (replace(p, ease_m=size * p.ease_m) if isinstance(p, Shell | Tube) else p for p in outfit.pieces)
    return Outfit(outfit.name, tuple(pieces))


def varied_figures(
    betas: Float[np.ndarray, "betas"], pose: Float[np.ndarray, "52 3"], outfit: Outfit, rng: np.random.Generator
) -> Figures:
    model, oddness = open_body(), rng.uniform(0, 1.3)
    rest = model.template + model.shapedirs[..., : len(betas)] @ betas.astype(np.float32)
    rest = rest + oddness * _physique(rest, rng)
    # Flesh bends about its bones, and a body model about its own joints. Most people here are somewhere between.
    joints = model.joint_regressor @ rest - np.clip(rng.uniform(-0.4, 1.4), 0, 1) * OFFSET_FROM_BONE_CM / 100
    joints[:BODY_JOINTS] += rng.normal(0, 0.009 * oddness, (BODY_JOINTS, 3))
    sharpness = np.exp(rng.normal(0, 0.25 * oddness))
    figure = posed_figure(rest, joints, sharpness, pose)
    body, normals = figure.posed, figure.posed_normals

    ease_m = next(piece.ease_m for piece in outfit.pieces if isinstance(piece, Shell)).clip(0)
    freedom = blurred((ease_m / _FREE_EASE_M).clip(0, 1))[:, None]
    cut = posed_figure(rest + _cut(rest, joints, rng), joints, sharpness * np.exp(rng.normal(-0.1, 0.25)), pose)
    drift = freedom * (cut.posed.vertices - body.vertices)
    sunk_m = (-(drift * normals).sum(axis=1) - 0.8 * ease_m - rng.uniform(0, _SQUEEZE_M)).clip(0)
    return Figures(figure, Mesh(body.vertices + drift + sunk_m[:, None] * normals, model.faces))


def _physique(rest: Field, rng: np.random.Generator) -> Field:
    model = open_body()
    symmetric = rng.random() < 0.6
    change = _waves(rng, symmetric, {4: 0.005, 10: 0.002})
    # Fingers are thinner than a swelling is deep.
    thickness = np.where(anatomy_of(model).reach > WRIST, 0.3, 1.0)
    change += (thickness * _waves(rng, symmetric, {8: 0.003, 25: 0.002})[:, 1])[:, None] * _rest_normals()
    for names in (["head"], ["left_wrist", "right_wrist"], ["left_ankle", "right_ankle"]):
        growth = rng.normal(0, 0.03) + rng.normal(0, 0.02, 3)
        for joint in (JOINT[name] for name in names):
            change += _carried_by(joint)[:, None] * growth * (rest - model.joint_regressor[joint] @ rest)
    return change


def _cut(rest: Field, joints: Float[np.ndarray, "52 3"], rng: np.random.Generator) -> Field:
    """A garment's waist, seat and knees are not its wearer's. Its crotch and armpits hang low, and shoes run long."""
    anatomy, sideways = anatomy_of(open_body()), np.abs(rest[:, 0])
    change = rng.uniform(0.2, 1.3) * _waves(rng, rng.random() < 0.7, {5: 0.007, 13: 0.004}) * [1, 2, 1]
    mirrored = np.column_stack([sideways, rest[:, 1:]])

    def bump(centre: Float[np.ndarray, "3"], radius: float) -> Float[np.ndarray, "vertices"]:
        return np.asarray(np.exp(-np.square(lengths(mirrored - centre) / radius)))

    midline = np.flatnonzero(np.abs(anatomy.rest[:, 0]) < 0.008)
    crotch, shoulder = rest[midline[rest[midline, 1].argmin()]], joints[JOINT["left_shoulder"]]
    change[:, 1] -= 0.09 * rng.random() ** 2 * bump(crotch, rng.uniform(0.05, 0.12))
    change[:, 1] -= 0.06 * rng.random() ** 2 * bump(shoulder - [0, 0.09, 0], 0.07)
    change[:, 1] += 0.025 * rng.random() ** 3 * bump(shoulder + np.array([0, 0.05, 0]), 0.08)
    on_foot = (ANKLE - anatomy.level).clip(0, 0.4) / 0.4
    ahead = (rest[:, 2] - joints[JOINT["left_ankle"], 2]) / 0.18
    change[:, 2] += on_foot * np.where(ahead > 0, rng.uniform(-0.01, 0.04) * ahead**2, rng.uniform(0, 0.03) * ahead)
    change[:, 1] += on_foot * rng.normal(0, 0.012) * (ahead - rng.random())
    return np.asarray(change)


def _waves(rng: np.random.Generator, symmetric: bool, rms_m_by_wavenumber: dict[float, float]) -> Field:
    """A smooth random displacement, of about that size along each axis."""
    template, each = open_body().template, 6
    wavenumbers, rms_m = np.repeat(list(rms_m_by_wavenumber.items()), each, axis=0).T
    places = np.column_stack([np.abs(template[:, 0]), template[:, 1:]]) if symmetric else template
    directions, offsets = rng.normal(0, wavenumbers, (3, len(rms_m))), rng.uniform(0, 7, len(rms_m))
    heights = rng.normal(0, rms_m[:, None] * (2 / each) ** 0.5, (len(rms_m), 3))
    change = np.sin(places @ directions.astype(np.float32) + offsets.astype(np.float32)) @ heights
    if symmetric:
        change[:, 0] *= np.tanh(template[:, 0] / 0.05)
    return np.asarray(change)


def posed_figure(
    rest: Field, joints: Float[np.ndarray, "52 3"], sharpness: float, pose: Float[np.ndarray, "52 3"]
) -> Figure:
    rig = vertex_rig(open_body())
    weights = np.power(rig.weights, sharpness, out=np.zeros_like(rig.weights), where=rig.weights > 0)
    weights /= weights.sum(axis=1, keepdims=True)
    posed = pose_rig(rig._replace(template=rest, joints=joints, weights=weights), np.zeros(0), pose, np.zeros(3))
    moves = np.concatenate([posed.rotations, posed.offsets[..., None]], axis=2)
    return Figure(Mesh(rest, open_body().faces), Mesh(posed.markers, open_body().faces), weights, moves)


@cache
def _rest_normals() -> Field:
    return blurred(open_body().rest_mesh.vertex_normals())


@cache
def _carried_by(joint: int) -> Float[np.ndarray, "vertices"]:
    """The skinning weight of a joint and of all below it."""
    model = open_body()
    children = np.flatnonzero(model.parents == joint)
    return np.asarray(model.skinning_weights[:, joint] + sum(_carried_by(int(child)) for child in children))


def blurred(values: Float[np.ndarray, "vertices *channels"]) -> Float[np.ndarray, "vertices *channels"]:
    """Averaged over two rings of neighbours."""
    return np.asarray(_blur() @ values)


@cache
def _blur() -> csr_array:
    anatomy = anatomy_of(open_body())
    counts = np.diff(anatomy.neighbour_starts)
    once = csr_array((np.repeat(1 / counts, counts), anatomy.neighbours, anatomy.neighbour_starts))
    return once @ once
