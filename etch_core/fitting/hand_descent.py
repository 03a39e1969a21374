"""Gauss-Newton from a hand to the points around it. Points pull the skin, and skin near none is pulled to one.

The unknowns are the wrist's move and turn, the fingers' angles, and a growth and a swelling that make up for a hand
which the betas got wrong. A point is matched to a blend of the faces near it, so no step depends on a close call.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import block_diag

from etch_core.body.skeleton import FINGERS
from etch_core.fitting.hand_points import HandPoints
from etch_core.fitting.hand_rig import LEAST, MOST, HandLayout
from etch_core.fitting.nearest import soft_nearest
from etch_core.fitting.rig import PosedRig, Rig, pose_rig
from etch_core.mesh import Mesh, unit

Unknowns = Float[np.ndarray, "unknowns"]
WRIST, TURN, ANGLES, GROWTH = slice(6), slice(3, 6), slice(6, 6 + LEAST.size), -2

# About how far a face reaches from its centre, and how far skin may be from the nearest point and still be seen.
_FACE_M, _SEEN_M = 0.005, 0.006
_BLUR_M = 0.005
# Points err together, so all of them count as this many, each with a sigma of the loss's width.
_EVIDENCE = 1000.0
_DAMPING = 40.0
# Which angles turn the skin of each joint.
_TURNED_BY = np.repeat(block_diag(1, *[np.tri(3)] * len(FINGERS)), 3, axis=1).astype(np.float32)
_TURNED_BY[:, :3] = 1
_LEAST = np.concatenate([np.full(6, -np.inf), LEAST.ravel(), [-0.2, -0.003]])
_MOST = np.concatenate([np.full(6, np.inf), MOST.ravel(), [0.2, 0.003]])


@dataclass(frozen=True, eq=False)
class Matches:
    """The skin that each point is nearest to."""

    distances_m: Float[np.ndarray, "points"]
    heights_m: Float[np.ndarray, "points"]
    normals: Float[np.ndarray, "points 3"]
    """Short where the point is between two sides, which then pull it alike."""
    weights: Float[np.ndarray, "points 16"]
    """Of the skinning. The first is the palm's."""


@dataclass(frozen=True, eq=False)
class Hand:
    layout: HandLayout
    rig: Rig
    seen: HandPoints

    def unknowns(self, finger_pose: Float[np.ndarray, "15 3"]) -> Unknowns:
        return np.concatenate([np.zeros(6), (self.layout.axes @ finger_pose[..., None]).ravel(), np.zeros(2)])

    def pose(self, unknowns: Unknowns) -> Float[np.ndarray, "16 3"]:
        return np.vstack([unknowns[TURN], self.layout.rotvecs(unknowns[ANGLES].reshape(LEAST.shape))])

    def posed(self, unknowns: Unknowns) -> PosedRig:
        return pose_rig(self.rig, unknowns[GROWTH:], self.pose(unknowns), unknowns[:3])

    def matches(self, skin: Float[np.ndarray, "vertices 3"], among: Int[np.ndarray, "some"] | slice) -> Matches:
        """Takes only the faces that `among` picks."""
        faces, points = self.layout.faces[among], self.seen.points
        centres, normals = skin.take(faces.T, axis=0).sum(axis=0) / 3, unit(Mesh(skin, faces).face_vectors())
        levels = np.einsum("fi,fi->f", normals, centres)[:, None]
        values = np.hstack([normals, levels, self.layout.face_weights[among]], dtype=np.float32)
        apart_m, blend = soft_nearest(points, centres, values, _BLUR_M)
        heights_m = np.einsum("pi,pi->p", points, blend[:, :3]) - blend[:, 3]
        return Matches(np.maximum(np.abs(heights_m), apart_m - _FACE_M), heights_m, blend[:, :3], blend[:, 4:])

    def stepped(self, unknowns: Unknowns, width_m: float) -> Unknowns:
        """One step within the joints' limits, under a robust loss of this width."""
        rows = self._rows(self.posed(unknowns), width_m)
        system = rows.T @ rows
        normal = system[:-1, :-1] + _prior() + _DAMPING * np.eye(len(unknowns))
        gradient = system[-1, :-1] - _prior() @ (unknowns - self.unknowns(self.layout.relaxed_pose))
        return np.asarray((unknowns + np.linalg.solve(normal, gradient)).clip(_LEAST, _MOST))

    def _rows(self, posed: PosedRig, width_m: float) -> Float[np.ndarray, "pulls unknowns+1"]:
        """Each pull's weighted derivatives, and last its length. The points' come first."""
        seen, skin = self.seen, posed.markers.astype(np.float32)
        matches = self.matches(posed.markers, slice(None))
        apart_m, nearby = soft_nearest(skin, seen.points, seen.points, _BLUR_M, seen.presence)
        adrift = np.flatnonzero(apart_m > _SEEN_M)
        beyond_m = apart_m[adrift] - _SEEN_M
        of_points = seen.presence * (seen.worth + matches.weights[:, 0] * (1 - seen.worth)) / seen.presence.sum()
        weights = np.append(of_points, (beyond_m / _BLUR_M).clip(0, 1) / len(skin))
        roots = np.sqrt(_EVIDENCE * weights) / width_m / (1 + (np.append(matches.distances_m, beyond_m) / width_m) ** 2)

        places = np.vstack([seen.points, skin[adrift]])
        ways = np.vstack([matches.normals, (nearby - skin)[adrift] / apart_m[adrift, None]])
        turned = np.vstack([matches.weights, self.layout.weights[adrift]], dtype=np.float32) @ _TURNED_BY
        rows = np.empty((len(places), len(_LEAST) + 1), np.float32)
        rows[:, :3] = ways
        rows[:, 3:-3] = turned * (np.hstack([_cross(places, ways), ways]) @ self._twists(posed).T)
        rows[:, -3] = np.einsum("pi,pi->p", places - posed.joints[0], ways)
        rows[:, -2] = np.arange(len(rows)) < len(seen.points)
        rows[:, -1] = np.append(matches.heights_m, beyond_m)
        return np.asarray(rows * roots[:, None].astype(np.float32))

    def _twists(self, posed: PosedRig) -> Float[np.ndarray, "angles 6"]:
        """The axis of each angle, the wrist's first, and that axis's moment about the origin."""
        above = np.vstack([[np.eye(3)], posed.rotations[self.rig.parents[1:]]])
        axes = (np.vstack([[np.eye(3)], self.layout.axes]) @ (above @ posed.spin).transpose(0, 2, 1)).reshape(-1, 3)
        return np.hstack([axes, _cross(np.repeat(posed.joints, 3, axis=0), axes)], dtype=np.float32)


def _cross(a: Float[np.ndarray, "rows 3"], b: Float[np.ndarray, "rows 3"]) -> Float[np.ndarray, "rows 3"]:
    """`np.cross` spends several times as long on its arguments, which came to a tenth of a step."""
    return np.asarray(a[:, [1, 2, 0]] * b[:, [2, 0, 1]] - a[:, [2, 0, 1]] * b[:, [1, 2, 0]])


@cache
def _prior() -> Float[np.ndarray, "unknowns unknowns"]:
    sigmas = np.concatenate([np.repeat([0.01, 0.3], 3), (MOST - LEAST).ravel() / 3, [0.04, 0.001]])
    # A finger's last joint bends about 0.6 times as far as its middle one, give or take 0.4 radians.
    tendons = np.zeros((len(FINGERS), len(sigmas)))
    tendons[:, ANGLES] = np.kron(np.eye(len(FINGERS)), [0, 0, 0, 0.6, 0, 0, -1, 0, 0]) / 0.4
    return np.asarray(np.diag(sigmas**-2.0) + tendons.T @ tendons)
