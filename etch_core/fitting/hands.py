"""Fits a wrist and its fingers to a close-up of the scan, if that shows fingers.

A search of each finger's whole range takes turns with descent. Both work in the frame of the wrist as the body's fit
placed it. Choices between poses are blends, so that the rounding which comes with turning a scan does not tip them.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from etch_core.body.model import BodyParameters
from etch_core.fitting.finger_search import search_fingers, tried_capsules
from etch_core.fitting.hand_descent import ANGLES, GROWTH, TURN, WRIST, Hand, Unknowns
from etch_core.fitting.hand_points import hand_points
from etch_core.fitting.hand_rig import KNUCKLE, HandLayout, hand_rig
from etch_core.fitting.rig import Rig, pose_rig
from etch_core.mesh import Mesh, unit

# The width of the robust loss at each step. Each round starts with a search.
_ROUNDS_M = ((0.015, 0.012, 0.008, 0.006), (0.008, 0.005, 0.004, 0.003, 0.003))
_FITTED_M, _JUST_MISSED_M = 0.003, 0.01
# Each pair goes from not at all to wholly. Other twists are tried for an unsure hand, and one has to convince.
_BELIEVED_M2, _CONVINCING_M2, _UNSURE_M = (0.0003, 0.0013), (0.002, 0.004), (0.008, 0.011)
_TWISTS, _SETTLING_M = (np.pi, -np.pi / 2, np.pi / 2), (0.03, 0.024, 0.02, 0.016, 0.013, 0.011, 0.01)


@dataclass(frozen=True, eq=False)
class HandFit:
    layout: HandLayout
    finger_pose: Float[np.ndarray, "15 3"]
    skin: Float[np.ndarray, "hand_vertices 3"]


def fit_hand(
    layout: HandLayout, body: Rig, fit: BodyParameters, sigma_m: float, scan: Mesh, metres: float
) -> HandFit | None:
    """None if the scan does not resolve the fingers.

    `body` has the fit's whole skin, `sigma_m` is that of the hand's markers, and `metres` is the scan's unit.
    """
    bones = pose_rig(body._replace(template=body.template[:0]), np.zeros(0), fit.pose, fit.transl)
    rig, wrist, axes = hand_rig(layout, body), bones.joints[layout.joints[0]], bones.rotations[layout.joints[0]]
    if not (seen := hand_points(scan, metres, wrist, axes, rig.joints[KNUCKLE])):
        return None
    hand = Hand(layout, rig, seen)
    before = hand.unknowns(fit.pose[layout.joints[1:]])
    capsules = tried_capsules(layout, rig.template, rig.joints)
    fitted = _articulate(hand, capsules, before)
    merit_m2 = _merit_m2(hand, fitted)
    change = np.interp(merit_m2, _BELIEVED_M2, [0, 1]) * (fitted - before)
    doubt = np.interp(merit_m2, _CONVINCING_M2, [1, 0]) * np.interp(sigma_m, _UNSURE_M, [0, 1])
    for twist in _TWISTS if doubt else ():
        rival = _articulate(hand, capsules, _twisted(hand, before, twist))
        change += doubt * np.interp(_merit_m2(hand, rival), _CONVINCING_M2, [0, 1]) * (rival - before - change)
    if not change.any():
        return None
    return HandFit(layout, hand.pose(before + change)[1:], wrist + hand.posed(before + change).markers @ axes.T)


def _articulate(hand: Hand, capsules: Float[np.ndarray, "5 poses 3 7"], start: Unknowns) -> Unknowns:
    layout, seen, unknowns = hand.layout, hand.seen, start.copy()
    palm = np.flatnonzero(layout.face_weights[:, 0] > 0.5)
    for widths_m in _ROUNDS_M:
        posed = hand.posed(unknowns)
        on_palm = (seen.points - posed.joints[0]) @ posed.rotations[0] / (1 + unknowns[GROWTH])
        off_palm_m = hand.matches(posed.markers, palm).distances_m
        unknowns[ANGLES] = search_fingers(capsules, on_palm, seen.presence, seen.worth, off_palm_m).ravel()
        for width_m in widths_m:
            unknowns = hand.stepped(unknowns, width_m)
    return unknowns


def _twisted(hand: Hand, start: Unknowns, twist: float) -> Unknowns:
    """Turned about its length, then settled on the points as a whole."""
    unknowns = start.copy()
    unknowns[TURN] = twist * unit(hand.rig.joints[KNUCKLE])
    for width_m in _SETTLING_M:
        unknowns[WRIST] = hand.stepped(unknowns, width_m)[WRIST]
    return unknowns


def _merit_m2(hand: Hand, unknowns: Unknowns) -> float:
    """The round surface that the fingers lie on, less all that they just miss, as they do the webs of a mitten."""
    seen, matches = hand.seen, hand.matches(hand.posed(unknowns).markers, slice(None))
    fitted, near = (np.interp(matches.distances_m / m, [0.7, 1.3], [1, 0]) for m in (_FITTED_M, _JUST_MISSED_M))
    on_fingers = np.interp(matches.weights[:, 0], [0.3, 0.7], [1, 0])
    return float(on_fingers @ (fitted * seen.round_m2 - (near - fitted) * seen.worth * seen.areas_m2))
