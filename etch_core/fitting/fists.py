"""A coarse scan of a fist is a lump, which relaxed fingers would stick far out of. They close, all together."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from jaxtyping import Float

from etch_core.body.model import BodyModel, BodyParameters
from etch_core.body.skeleton import RELAXED_CURL
from etch_core.fitting.hand_rig import KNUCKLE, REACH, SIDES, hand_layout, hand_rig
from etch_core.fitting.nearest import MAX_CANDIDATES, nearest
from etch_core.fitting.rig import landmark_rig, pose_rig, skin_rig
from etch_core.fitting.solver import BODY
from etch_core.mesh import lengths

_CURLS = np.array([RELAXED_CURL, 0.5, 0.7, 0.9])
_EVERY = 3
# Each range is from where a fist is not believed to where it is, since a threshold would let rounding decide.
_POINTS = (15, 25)
# Beyond this, a place counts as missed. A fist has to lower the share of such skin, and not raise that of such points.
_MISSED_M, _LESS_SKIN, _FEWER_POINTS = 0.03, (0.02, 0.06), (-0.02, 0.02)
# A curl whose two shares are this much greater has its odds divided by e.
_DOUBT = 0.02


def with_fists(model: BodyModel, fit: BodyParameters, points: Float[np.ndarray, "points 3"]) -> BodyParameters:
    body = pose_rig(landmark_rig(model, 1, len(fit.betas), BODY), fit.betas, fit.pose, fit.transl)
    pose = fit.pose.copy()
    for side in SIDES if model.has_hands else ():
        layout = hand_layout(model, side)
        wrist, knuckle = body.joints[layout.joints[[0, KNUCKLE]]]
        size = lengths(knuckle - wrist)
        presence = ((REACH * size - lengths(points - knuckle)) / _MISSED_M + 0.5).clip(0, 1)
        near = (points[presence > 0] - wrist) @ body.rotations[layout.joints[0]]
        closing = _closing(size * _curled_skins(model, side), near, presence[presence > 0])
        pose[layout.joints[1:]] = layout.relaxed_pose * (1 + closing / RELAXED_CURL)
    return replace(fit, pose=pose)


def _closing(
    skins: Float[np.ndarray, "curls some_vertices 3"],
    points: Float[np.ndarray, "points 3"],
    presence: Float[np.ndarray, "points"],
) -> float:
    """What to add to the relaxed curl."""
    if not (enough := np.interp(presence.sum(), _POINTS, [0, 1])):
        return 0.0
    unseen = _misses(skins.reshape(-1, 3), points[:MAX_CANDIDATES]).reshape(len(skins), -1).mean(axis=1)
    if not (beliefs := np.interp(unseen[0] - unseen, _LESS_SKIN, [0, enough])).any():
        return 0.0
    # A fist is always nearer to what little is seen of a hand, so it must also explain that no worse.
    unexplained = np.array([_misses(points, skin) for skin in skins]) @ presence / presence.sum()
    beliefs *= np.interp(unexplained[0] - unexplained, _FEWER_POINTS, [0, 1])
    odds = beliefs * np.exp(-(unseen + unexplained) / _DOUBT)
    return float(beliefs.max() * np.average(_CURLS - RELAXED_CURL, weights=odds)) if odds.any() else 0.0


def _misses(
    places: Float[np.ndarray, "places 3"], others: Float[np.ndarray, "others 3"]
) -> Float[np.ndarray, "places"]:
    return np.asarray(np.square(lengths(places - others[nearest(places, others)]) / _MISSED_M).clip(0, 1))


@lru_cache(maxsize=8)
def _curled_skins(model: BodyModel, side: str) -> Float[np.ndarray, "curls some_vertices 3"]:
    """In the wrist's frame, and in lengths of the palm."""
    layout = hand_layout(model, side)
    rig = hand_rig(layout, skin_rig(model, BodyParameters(np.zeros(0), model.relaxed_pose(), np.zeros(3))))
    poses = (np.vstack([np.zeros(3), layout.relaxed_pose * curl / RELAXED_CURL]) for curl in _CURLS)
    skins = np.array([pose_rig(rig, np.zeros(2), pose, np.zeros(3)).markers[::_EVERY] for pose in poses])
    return np.asarray(skins / lengths(rig.joints[KNUCKLE]))
