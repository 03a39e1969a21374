"""Patterns for tops, trousers and skirts, made from a part of the body's own mesh in the rest pose.

The trunk and each limb are let out to a convex outline that runs straight past their hollows, so a garment does not
show the anatomy under it. Lengths are in metres.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from jaxtyping import Bool, Float, Int

from etch_core.body.model import open_body
from etch_core.datasets.synthetic.anatomy import CHEST, HIP, NECK, WAIST, Anatomy, anatomy_of
from etch_core.datasets.synthetic.draping import Figure, PerVertex, Points, Sewn
from etch_core.mesh import Mesh

_RING_M = 0.025
_FEWEST_IN_RING = 24
_ANGLES = np.arange(24) * 2 * np.pi / 24
_DIRECTIONS = np.array([np.cos(_ANGLES), np.sin(_ANGLES)])
_DOWN = np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]])


@dataclass(frozen=True)
class Cut:
    """How cloth is cut around the trunk or a limb."""

    ease_m: tuple[float, float]
    """At its start and at its end."""
    bridged_m: float
    """Hollows about this long are spanned."""
    flare: float
    """The slope at which it leaves a bulge: negative tapers, positive flares."""
    most_slack_m: float
    gathered: bool
    """Drawn in at the end, by a cuff or a belt."""


def sew_top(figure: Figure, neckline: float, dip: float, hem: float, cuff: float, trunk: Cut, sleeves: Cut) -> Sewn:
    """The neckline and the hem are levels, and the cuff is a reach. The neckline is lower in front by `dip`."""
    anatomy, skin = _anatomy(), figure.at_rest.vertices
    across, _, forward = anatomy.on_head.T
    neck_hole = anatomy.level > neckline - dip * _ramp(forward, -0.7, 0) * (1 - _ramp(np.abs(across), 0, 1.1))
    kept = (anatomy.level > max(hem, HIP + 0.1)) & (anatomy.reach < cuff) & ~(neck_hole & (np.abs(across) < 1.1))
    over, faces, is_edge = _piece(kept & (anatomy.level < NECK + 0.25))
    cloth, level, reach = skin[over], anatomy.level[over], anatomy.reach[over]
    on_arm = _ramp(reach, -0.1, 0.3) * (level > CHEST - 0.1)
    on_trunk = (1 - _ramp(reach, -0.45, 0.0) * _ramp(level, CHEST - 0.5, CHEST)) * (1 - _ramp(level, CHEST, NECK - 0.4))

    # Below the hips the body's mesh divides, so a long garment is a short one, stretched.
    chest_y, hem_y = _height(skin, CHEST - 0.4), _height(skin, hem)
    lowest_y = min(_height(skin, max(hem, HIP + 0.1)), chest_y - 0.02)
    at_hem = is_edge & (level < CHEST - 0.3)
    cloth[at_hem, 1] = lowest_y
    cloth[:, 1] -= (lowest_y - hem_y) * ((chest_y - cloth[:, 1]) / (chest_y - lowest_y)).clip(0, 1)
    moves, gathered = _let_out(cloth, skin[~anatomy.is_arm], _DOWN, (-_height(skin, NECK - 0.4), -hem_y), trunk)
    cloth, fastened = cloth + on_trunk[:, None] * moves, on_trunk * gathered
    for side in (1, -1):
        arm, own = anatomy.is_arm & (side * anatomy.rest[:, 0] > 0), (on_arm > 0) & (side * anatomy.rest[over, 0] > 0)
        if cuff > 0.25:
            span = tuple(_mean_at(np.abs(skin[arm, 0]), anatomy.reach[arm], at) for at in (0.1, cuff))
            cloth[own & is_edge & (reach > cuff - 0.2), 0] = side * span[1]
            moves, gathered = _let_out(cloth[own], skin[arm], np.diag([side, 1.0, 1.0]), span, sleeves)
            cloth[own] += on_arm[own, None] * moves
            fastened[own] = np.maximum(gathered, 0.1 * _ramp(reach[own], cuff - 0.4, cuff))
    on_shoulders = _ramp(level, CHEST + 0.5, NECK - 0.2) * (1 - on_arm)
    shaped = np.maximum(np.maximum(on_arm, on_trunk) ** 4, is_edge)
    over[level < CHEST - 0.4] = figure.nearest_at_rest(cloth[level < CHEST - 0.4])
    return Sewn(Mesh(cloth, faces), over, shaped, np.maximum(fastened, 0.5 * on_shoulders))


def sew_trousers(figure: Figure, waist: float, hem: float, crotch_drop_m: float, seat: Cut, legs: Cut) -> Sewn:
    anatomy, skin = _anatomy(), figure.at_rest.vertices
    over, faces, is_edge = _piece((anatomy.level < waist) & (anatomy.level > hem))
    cloth, level, sideways = skin[over], anatomy.level[over], anatomy.rest[over, 0]
    waist_y, hem_y, crotch = _height(skin, waist), _height(skin, hem), skin[_crotch()]
    cloth[is_edge, 1] = np.where(level[is_edge] > HIP, waist_y, hem_y)
    on_legs = _ramp(crotch[1] - cloth[:, 1], -0.07, 0.03)
    belt = _ramp(waist_y - cloth[:, 1], 0.08, 0.02)

    moves = (1 - on_legs[:, None]) * _let_out(cloth, skin[~anatomy.is_arm], _DOWN, (-waist_y, -crotch[1]), seat)[0]
    fastened = belt.copy()
    for side in (1, -1):
        leg, own = side * anatomy.rest[:, 0] > 0, side * sideways > 0
        wider, gathered = _let_out(cloth[own], skin[leg], _DOWN, (-crotch[1] - 0.07, -hem_y), legs)
        # The legs' cloth meets at the midline, and at the crotch it is one.
        room = side * (cloth[own, 0] - crotch[0]) + 0.3 * (crotch[1] - crotch_drop_m - cloth[own, 1]).clip(0)
        wider[:, 0] = side * np.maximum(side * wider[:, 0], -0.8 * room.clip(0))
        moves[own] += on_legs[own, None] * wider
        fastened[own] = np.maximum(belt[own], gathered)
    near_crotch = np.exp(-np.square((cloth - crotch) / [0.06, 0.1 + crotch_drop_m, 0.11]).sum(axis=1))
    moves[:, 1] -= crotch_drop_m * near_crotch * ~is_edge
    shaped = np.maximum(0.03 + (1 - _ramp(near_crotch, 0.02, 0.3)) ** 2, is_edge).clip(0, 1)
    return Sewn(Mesh(cloth + moves, faces), over, shaped, fastened)


def sew_skirt(figure: Figure, waist: float, hem: float, cut: Cut) -> Sewn:
    anatomy, skin = _anatomy(), figure.at_rest.vertices
    span = _height(skin, waist), _height(skin, hem)
    heights, sides = np.linspace(*span, 3 + int((span[0] - span[1]) / 0.035)), 40
    centre, angles = skin[np.abs(anatomy.level - WAIST) < 0.3].mean(axis=0), np.arange(sides) * 2 * np.pi / sides
    circle = centre + 0.1 * np.column_stack([1.3 * np.sin(angles), 0 * angles, np.cos(angles)])
    cloth = np.tile(circle, (len(heights), 1))
    cloth[:, 1] = np.repeat(heights, sides)
    cloth += _let_out(cloth, skin[~anatomy.is_arm], _DOWN, (-span[0], -span[1]), cut)[0]
    grid = np.arange(len(cloth)).reshape(-1, sides)
    beside = np.roll(grid, -1, axis=1)
    faces = np.stack([grid[:-1], grid[1:], beside[1:], grid[:-1], beside[1:], beside[:-1]], axis=-1).reshape(-1, 3)
    belt = _ramp(span[0] - cloth[:, 1], 0.08, 0.02)
    return Sewn(Mesh(cloth, faces), figure.nearest_at_rest(cloth), np.ones(len(cloth)), belt)


def _let_out(
    cloth: Points, skin: Float[np.ndarray, "skin 3"], axes: Float[np.ndarray, "3 3"], span: tuple[float, ...], cut: Cut
) -> tuple[Points, PerVertex]:
    """The moves that take the cloth to the cut's outline around the skin, and how far each vertex is gathered.

    The first axis runs along the limb, and `span` is where on it the cloth starts and ends.
    """
    skin, cloth = skin @ axes.T, cloth @ axes.T
    skin = skin[np.argsort(skin[:, 0])]
    rings = np.linspace(span[0], span[1], 3 + int(abs(span[1] - span[0]) / _RING_M))
    first, middle, last = np.searchsorted(skin[:, 0], rings + 0.6 * _RING_M * np.array([[-1], [0], [1]]))
    first, last = (
        np.minimum(first, middle - _FEWEST_IN_RING // 2).clip(0),
        np.maximum(last, middle + _FEWEST_IN_RING // 2),
    )
    # An outline is held as its extent in each direction, so that a maximum or a mean of outlines is convex too.
    body = np.array([(skin[a:b, 1:] @ _DIRECTIONS).max(axis=0) for a, b in zip(first, last, strict=True)])
    outline = body.copy()
    for _ in range(int((cut.bridged_m / _RING_M) ** 2 / 2)):
        outline[1:-1] = np.maximum(body[1:-1], (outline[:-2] + outline[2:]) / 2)
    slope = cut.flare * rings[:, None]
    fallen = np.maximum.accumulate(outline - slope) + slope - outline
    outline += cut.most_slack_m * np.tanh(fallen / cut.most_slack_m)
    outline[1:-1] = (outline[:-2] + 2 * outline[1:-1] + outline[2:]) / 4
    outline += np.linspace(*cut.ease_m, len(rings))[:, None]
    drawn_in = cut.gathered * _ramp(span[1] - rings, 0.07, 0.02)
    outline += drawn_in[:, None] * (body - outline)

    place = np.interp(cloth[:, 0], rings, np.arange(len(rings))).clip(0, len(rings) - 1.001)
    ring, share = place.astype(int), (place % 1)[:, None]
    extents = (1 - share) * outline[ring] + share * outline[ring + 1]
    centres = 2 * extents @ _DIRECTIONS.T / len(_ANGLES)
    spokes = cloth[:, 1:] - centres
    fullness = (spokes @ _DIRECTIONS / (extents - centres @ _DIRECTIONS)).max(axis=1, keepdims=True)
    return (spokes / np.maximum(fullness, 1e-6) - spokes) @ axes[1:], drawn_in[ring]


def _piece(
    kept: Bool[np.ndarray, "skin"],
) -> tuple[Int[np.ndarray, "vertices"], Int[np.ndarray, "faces 3"], Bool[np.ndarray, "vertices"]]:
    """The faces that touch these vertices: their vertices, their corners among those, and which are not kept."""
    faces = open_body().faces[kept[open_body().faces].any(axis=1)]
    is_used = np.bincount(faces.ravel(), minlength=len(kept)) > 0
    return np.flatnonzero(is_used), (is_used.cumsum() - 1)[faces], ~kept[is_used]


def _height(skin: Float[np.ndarray, "skin 3"], level: float) -> float:
    trunk = ~_anatomy().is_arm
    return _mean_at(skin[trunk, 1], _anatomy().level[trunk], level)


def _mean_at(values: PerVertex, coordinate: PerVertex, at: float) -> float:
    return float(values[np.argpartition(np.abs(coordinate - at), 30)[:30]].mean())


def _ramp(values: PerVertex, zero_at: float, one_at: float) -> PerVertex:
    share = ((values - zero_at) / (one_at - zero_at)).clip(0, 1)
    return np.asarray(share * share * (3 - 2 * share))


def _anatomy() -> Anatomy:
    return anatomy_of(open_body())


@cache
def _crotch() -> int:
    rest = _anatomy().rest
    return int(np.where(np.abs(rest[:, 0]) < 0.008, rest[:, 1], np.inf).argmin())
