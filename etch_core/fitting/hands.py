"""Fits a wrist and its fingers to a close-up of the scan, if that shows fingers.

Descent on point-to-surface distances takes turns with a search of each finger's whole range. Both work in the frame of
the wrist as the body's fit placed it. The unknowns are its move and its turn, the fingers' angles, and a growth and a
swelling that make up for a hand which the betas got wrong.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import block_diag

from etch_core.body.model import BodyModel
from etch_core.body.skeleton import FINGERS
from etch_core.fitting.close_up import close_up
from etch_core.fitting.finger_search import search_fingers, tried_capsules
from etch_core.fitting.hand_rig import KNUCKLE, LEAST, MOST, REACH, HandLayout, hand_layout, hand_rig
from etch_core.fitting.jacobian import marker_jacobian
from etch_core.fitting.nearest import nearest
from etch_core.fitting.rig import PosedRig, Rig, pose_rig
from etch_core.mesh import Mesh, lengths, unit

Points = Float[np.ndarray, "points 3"]
Unknowns = Float[np.ndarray, "unknowns"]

_MOST_POINTS, _FEWEST_POINTS = 800, 150
_CUFF_M = 0.01
# A ball of this radius takes in a finger's whole girth. With fewer points in it than this, a scan cannot show fingers.
_GIRTH_M, _FEWEST_NEIGHBOURS = 0.016, 5
# The share of the spread of a ball's points that is off their plane: a finger has this much, and cloth far less.
_ROUND, _FLAT_WORTH = 0.08, 0.1
# Round surface that the scan has to show. A bare hand has about 100 square centimetres.
_LEAST_ROUND_M2 = 0.002
# The fitted fingers have to lie on this much more of it than they just miss, as they do the webs of a mitten.
_LEAST_FITTED_M2, _FITTED_M, _JUST_MISSED_M = 0.0005, 0.003, 0.01

# The width of the robust loss at each step. A search comes between each two rounds.
_ROUNDS_M = (
    (0.02, 0.015, 0.012, 0.008, 0.008),
    (0.01, 0.008, 0.006, 0.005, 0.004),
    (0.006, 0.005, 0.004, 0.003, 0.003, 0.003),
)
# About how far a face reaches from its centre, and how far skin may be from the nearest point and still be seen.
_FACE_M, _SPACING_M = 0.005, 0.006
# Points err together, so all of them count as this many, each with a sigma of the loss's width.
_EVIDENCE = 1000.0
# Keeps a joint that few points feel from wandering with the rounding of the scan.
_DAMPING = 150.0
_ANGLES = slice(6, 6 + LEAST.size)
_LEAST = np.concatenate([np.full(6, -np.inf), LEAST.ravel(), [-0.2, -0.003]])
_MOST = np.concatenate([np.full(6, np.inf), MOST.ravel(), [0.2, 0.003]])


@dataclass(frozen=True, eq=False)
class HandFit:
    layout: HandLayout
    finger_pose: Float[np.ndarray, "15 3"]
    skin: Float[np.ndarray, "hand_vertices 3"]


@dataclass(frozen=True, eq=False)
class _Hand:
    layout: HandLayout
    rig: Rig
    points: Points
    worth: Float[np.ndarray, "points"]
    """To a finger. One that lay along a thigh or a table would otherwise be rewarded for it."""

    def pose(self, unknowns: Unknowns) -> Float[np.ndarray, "16 3"]:
        return np.vstack([unknowns[3:6], self.layout.rotvecs(unknowns[_ANGLES].reshape(LEAST.shape))])

    def posed(self, unknowns: Unknowns) -> PosedRig:
        return pose_rig(self.rig, unknowns[-2:], self.pose(unknowns), unknowns[:3])

    def offsets(self, skin: Points, faces: Int[np.ndarray, "faces 3"]) -> tuple[Points, Int[np.ndarray, "points"]]:
        """From the faces to each point, and a vertex near where that starts."""
        centres = skin[faces.T].sum(axis=0) / 3
        face = nearest(self.points, centres)
        normals, arms = unit(Mesh(skin, faces[face]).face_vectors()), self.points - centres[face]
        heights = np.einsum("pi,pi->p", arms, normals)[:, None]
        across = arms - heights * normals
        return heights * normals + across * (1 - _FACE_M / lengths(across).clip(_FACE_M))[:, None], faces[face, 0]


def fit_hand(model: BodyModel, side: str, body: Rig, posed: PosedRig, scan: Mesh, metres: float) -> HandFit | None:
    """None if the scan does not resolve the fingers. `body` has the whole skin, and `metres` is the scan's unit."""
    layout = hand_layout(model, side)
    rig, origin, axes = hand_rig(layout, body), posed.joints[layout.joints[0]], posed.rotations[layout.joints[0]]
    knuckle = rig.joints[KNUCKLE]
    points = metres * close_up(scan, (origin + axes @ knuckle) / metres, REACH * float(lengths(knuckle)) / metres)
    points = (points - origin) @ axes
    points = points[points @ unit(knuckle) > _CUFF_M][:_MOST_POINTS]
    if len(points) < _FEWEST_POINTS:
        return None
    neighbours, roundness = _local_form(points)
    areas_m2, is_round = np.pi * _GIRTH_M**2 / neighbours, (roundness > _ROUND) & (neighbours >= _FEWEST_NEIGHBOURS)
    if np.median(neighbours) < _FEWEST_NEIGHBOURS or areas_m2 @ is_round < _LEAST_ROUND_M2:
        return None

    hand = _Hand(layout, rig, points, (roundness / _ROUND).clip(_FLAT_WORTH, 1))
    unknowns = _articulate(hand)
    skin = hand.posed(unknowns).markers
    offsets, vertex = hand.offsets(skin, layout.faces)
    off_fingers_m = np.where(layout.is_palm[vertex], np.inf, lengths(offsets))
    merit = np.select([off_fingers_m < _FITTED_M, off_fingers_m < _JUST_MISSED_M], [is_round, -hand.worth])
    if areas_m2 @ merit < _LEAST_FITTED_M2:
        return None
    return HandFit(layout, hand.pose(unknowns)[1:], origin + skin @ axes.T)


def _local_form(points: Points) -> tuple[Float[np.ndarray, "points"], Float[np.ndarray, "points"]]:
    """How many points are within a finger's girth of each, and how far from flat they lie."""
    x = (points - points.mean(axis=0)).astype(np.float32)
    squares = np.square(x).sum(axis=1)
    near = (x @ (2 * x.T) - squares > (squares - _GIRTH_M**2)[:, None]).astype(np.float32)
    x = np.column_stack([x, np.ones(len(x), np.float32)])
    sums = (near @ (x[:, :, None] * x[:, None]).reshape(-1, 16)).reshape(-1, 4, 4)
    spreads = np.linalg.eigvalsh(sums[:, :3, :3] - sums[:, :3, 3:] * sums[:, 3:, :3] / sums[:, 3:, 3:])
    return sums[:, 3, 3], spreads[:, 0] / spreads.sum(axis=1).clip(1e-9)


def _articulate(hand: _Hand) -> Unknowns:
    layout = hand.layout
    capsules = tried_capsules(layout, hand.rig.template, hand.rig.joints)
    palm = layout.faces[layout.is_palm[layout.faces].sum(axis=1) >= 2]
    unknowns = _descend(hand, _usual(layout), _ROUNDS_M[0])
    for widths_m in _ROUNDS_M[1:]:
        posed, start = hand.posed(unknowns), unknowns.copy()
        on_palm = (hand.points - posed.joints[0]) @ posed.rotations[0] / (1 + unknowns[-2])
        off_palm_m = lengths(hand.offsets(posed.markers, palm)[0])
        start[_ANGLES] = search_fingers(capsules, on_palm, hand.worth, off_palm_m, layout.relaxed).ravel()
        unknowns = _descend(hand, start, widths_m)
    return unknowns


def _descend(hand: _Hand, unknowns: Unknowns, widths_m: tuple[float, ...]) -> Unknowns:
    """Gauss-Newton within the joints' limits. Points pull the skin, and skin that is near none is pulled to one."""
    layout, points = hand.layout, hand.points
    jacobian = np.empty((len(layout.vertices), 3, len(unknowns)))
    basis = block_diag(np.eye(6), *layout.axes.transpose(0, 2, 1), np.eye(2))
    for width_m in widths_m:
        posed = hand.posed(unknowns)
        marker_jacobian(hand.rig, posed, jacobian)
        offsets, vertex = hand.offsets(posed.markers, layout.faces)
        weights = np.where(layout.is_palm[vertex], 1.0, hand.worth) / len(points)
        back = points[nearest(posed.markers, points)] - posed.markers
        adrift = np.flatnonzero(lengths(back) > _SPACING_M)
        offsets = np.vstack([offsets, back[adrift] - _SPACING_M * unit(back[adrift])])
        vertex, weights = np.append(vertex, adrift), np.append(weights, np.full(len(adrift), 1 / len(back)))

        distances = lengths(offsets)
        roots = np.sqrt(_EVIDENCE * weights) / width_m / (1 + np.square(distances / width_m))
        rows = ((roots[:, None] * unit(offsets))[:, None] @ jacobian[vertex])[:, 0]
        normal = basis.T @ (rows.T @ rows) @ basis + _prior()
        gradient = basis.T @ (rows.T @ (roots * distances)) - _prior() @ (unknowns - _usual(layout))
        stopped = (unknowns <= _LEAST) & (gradient < 0) | (unknowns >= _MOST) & (gradient > 0)
        step = np.linalg.solve(normal + np.diag(_DAMPING + 1e12 * stopped), gradient)
        unknowns = (unknowns + step).clip(_LEAST, _MOST)
    return unknowns


def _usual(layout: HandLayout) -> Unknowns:
    return np.concatenate([np.zeros(6), layout.relaxed.ravel(), np.zeros(2)])


@cache
def _prior() -> Float[np.ndarray, "unknowns unknowns"]:
    sigmas = np.concatenate([np.repeat([0.01, 0.3], 3), (MOST - LEAST).ravel() / 3, [0.04, 0.001]])
    # A finger's last joint bends about 0.6 times as far as its middle one, give or take 0.4 radians.
    tendons = np.zeros((len(FINGERS), len(sigmas)))
    tendons[:, _ANGLES] = np.kron(np.eye(len(FINGERS)), [0, 0, 0, 0.6, 0, 0, -1, 0, 0]) / 0.4
    return np.asarray(np.diag(sigmas**-2.0) + tendons.T @ tendons)
