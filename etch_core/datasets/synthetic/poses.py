"""Random poses of the 22 body joints, and motions through them.

A mixture fitted to motion capture gives ordinary poses. It has no sitting on the floor, kneeling, crawling or folded
arms, so limbs are also drawn from sketches of those, and from their whole range.
"""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import numpy as np
from jaxtyping import Float
from scipy.interpolate import PchipInterpolator
from scipy.spatial.transform import Rotation

from etch_core.body.skeleton import BODY_JOINTS, JOINT, MIRROR_JOINTS, MIRROR_ROTVEC, mirror_pose
from etch_core.mesh import unit

LEFT_ARM = [JOINT[f"left_{part}"] for part in ("collar", "shoulder", "elbow", "wrist")]
LEFT_LEG = [JOINT[f"left_{part}"] for part in ("hip", "knee", "ankle")]
_TRUNK = [JOINT[name] for name in ("spine1", "spine2", "spine3", "neck", "head")]

# Directions (outward, up, forward) of the upper and the lower segment of a left limb.
_ARM_SKETCHES = {
    "hanging": ((0.25, -1, 0), (0.2, -1, 0.25)),
    "A-pose": ((0.8, -1, 0), (0.8, -1, 0.2)),
    "T-pose": ((1, -0.1, 0), (1, -0.1, 0.1)),
    "folded": ((0.1, -1, 0.5), (-1, 0.15, 0.3)),
    "clasped in front": ((0.15, -1, 0.25), (-0.7, -0.5, 0.65)),
    "held before the chest": ((0.3, -1, 0.3), (-0.6, 0.3, 0.8)),
    "on the hip": ((0.8, -0.9, -0.35), (-0.6, -0.7, 0.45)),
    "behind the back": ((0.25, -1, -0.5), (-0.8, -0.5, -0.25)),
    "at the face": ((0.25, -0.6, 0.8), (-0.5, 1, 0)),
    "behind the head": ((0.8, 0.7, 0.25), (-1, 0.2, -0.4)),
    "raised": ((0.35, 1, 0.15), (0.1, 1, 0.2)),
}
_LEG_SKETCHES = {
    "standing": ((0.08, -1, 0.02), (0.08, -1, -0.05)),
    "on a chair": ((0.2, -0.15, 1), (0, -1, 0)),
    "long sitting": ((0.2, -0.15, 1), (0.2, -0.3, 1)),
    "cross-legged": ((0.9, -0.1, 0.8), (-1, -0.3, 0.05)),
    "squatting": ((0.4, 0.25, 1), (-0.1, -0.8, -0.7)),
    "kneeling": ((0.1, -1, 0.2), (0, -0.1, -1)),
    "on the heels": ((0.15, -0.5, 1), (-0.05, -0.05, -1)),
}


@dataclass(frozen=True, eq=False)
class _Mixture:
    shares: Float[np.ndarray, "components"]
    means: Float[np.ndarray, "components 63"]
    factors: Float[np.ndarray, "components 63 rank"]


@cache
def _mixture() -> _Mixture:
    with (files("etch_core") / "assets" / "pose_model.npz").open("rb") as file, np.load(file) as arrays:
        return _Mixture(*(arrays[key].astype(np.float64) for key in ("shares", "means", "factors")))


def random_pose(rng: np.random.Generator) -> Float[np.ndarray, "22 3"]:
    """The root is upright or leaning, mostly, with +Y up; and it faces anywhere."""
    pose = captured_pose(rng)
    for limb in (LEFT_ARM, LEFT_LEG):
        is_arm = limb is LEFT_ARM
        sketches = list((_ARM_SKETCHES if is_arm else _LEG_SKETCHES).values())
        sketch, way = sketches[rng.integers(len(sketches))], rng.random() * (1.0 if is_arm else 1.8)
        for _ in range(2):
            if rng.random() < 0.3:
                sketch, way = sketches[rng.integers(len(sketches))], rng.random()
            if way < 0.27:
                pose[limb] = aimed_limb(rng, is_arm, np.array(sketch) + rng.normal(0, 0.13, (2, 3)))
            elif way < 0.45:
                pose[limb] = aimed_limb(rng, is_arm, None)
            elif way < 0.6:
                pose[limb] = captured_pose(rng)[limb]
            pose = mirror_pose(pose)
    # Most people who are scanned stand still.
    standing = rng.random() < 0.25
    for _ in range(2 * standing):
        pose[LEFT_LEG] = aimed_limb(rng, False, _LEG_SKETCHES["standing"] + rng.normal(0, 0.07, (2, 3)))
        pose = mirror_pose(pose)
    if standing or rng.random() < 0.15:
        pose[_TRUNK] = 0.3 * pose[_TRUNK] + rng.normal(0, [0.12, 0.1, 0.08]) + rng.normal(0, 0.06, (len(_TRUNK), 3))
    pose[_TRUNK[-2:]] += rng.normal(0, [0.1, 0.18, 0.06])
    wrists_and_ankles = np.array([LEFT_ARM[-1], LEFT_LEG[-1]])
    for joints, mirrored in ((wrists_and_ankles, 1.0), (MIRROR_JOINTS[wrists_and_ankles], MIRROR_ROTVEC)):
        pose[joints] += rng.normal(0, [[0.25, 0.15, 0.25], [0.15, 0.1, 0.06]]) * mirrored
    pose += rng.normal(0, 0.04, pose.shape)
    # Someone whose thighs are raised usually leans forward over them.
    lean = rng.normal(0, 0.15, 3) if rng.random() < 0.9 else rng.normal(0, 1.2, 3)
    lean[0] -= rng.uniform(0, 0.6) * pose[[JOINT["left_hip"], JOINT["right_hip"]], 0].max()
    pose[0] = facing_anywhere(lean, rng)
    return pose


def facing_anywhere(lean: Float[np.ndarray, "3"], rng: np.random.Generator) -> Float[np.ndarray, "3"]:
    """The root's rotation: the lean, then a random turn about +Y."""
    return np.asarray(
        (Rotation.from_rotvec([0, rng.uniform(-np.pi, np.pi), 0]) * Rotation.from_rotvec(lean)).as_rotvec()
    )


def motion(key_poses: Float[np.ndarray, "keys joints 3"], at: float) -> Float[np.ndarray, "joints 3"]:
    """The pose at a time counted in keys, on a spline that never overshoots them, and so keeps to joint limits."""
    quaternions = Rotation.from_rotvec(key_poses[:, 0]).as_quat()
    for key in range(1, len(quaternions)):
        quaternions[key] *= np.copysign(1, quaternions[key] @ quaternions[key - 1])
    pose = np.asarray(PchipInterpolator(np.arange(len(key_poses)), key_poses)(at))
    pose[0] = Rotation.from_quat(PchipInterpolator(np.arange(len(key_poses)), quaternions)(at)).as_rotvec()
    return pose


def captured_pose(rng: np.random.Generator) -> Float[np.ndarray, "22 3"]:
    mixture = _mixture()
    component = rng.choice(len(mixture.shares), p=mixture.shares)
    pose = np.zeros((BODY_JOINTS, 3))
    factors = mixture.factors[component]
    pose[1:] = (mixture.means[component] + factors @ rng.normal(size=factors.shape[1])).reshape(-1, 3)
    return pose


def aimed_limb(
    rng: np.random.Generator, is_arm: bool, directions: Float[np.ndarray, "2 3"] | None
) -> Float[np.ndarray, "limb_joints 3"]:
    """A left limb whose segments point along `directions`, or anywhere in its range. The middle joint is a hinge."""
    rest, hinge = np.array([[1.0, 0, 0], [0, -1, 0]] if is_arm else [[0.0, -1, 0], [1, 0, 0]])
    if directions is None:
        middle, spread = ([0.6, -0.1, 0.4], [0.4, 0.7, 0.55]) if is_arm else ([0.25, -0.6, 0.3], [0.35, 0.4, 0.6])
        upper = unit(rng.normal(middle, spread))
        bend, twist = 2.5 * rng.random() ** 1.5, rng.normal(-0.2, 0.6) if is_arm else rng.normal(0, 0.35)
    else:
        upper, lower = unit(directions)
    swing = Rotation.align_vectors(upper, rest)[0]
    if directions is not None:
        bend = float(np.arccos(np.clip(upper @ lower, -0.85, 1)))
        # A nearly straight limb does not tell its twist, so it leans to none.
        axis = swing.inv().apply(np.cross(upper, lower)) + 0.3 * hinge
        twist = float(np.clip(np.arctan2(np.cross(hinge, axis) @ rest, hinge @ axis), -1.7, 1.7))
    root = swing * Rotation.from_rotvec(twist * rest)
    if not is_arm:
        return np.array([root.as_rotvec(), bend * hinge, [rng.uniform(-0.3, 0.6) * min(bend + 0.3, 1), 0, 0]])
    collar = Rotation.from_rotvec(rng.uniform(0.1, 0.35) * swing.as_rotvec() + rng.normal(0, 0.06, 3))
    pronation = rng.normal(-0.1, 0.35) * rest
    elbow = Rotation.from_rotvec(bend * hinge) * Rotation.from_rotvec(pronation)
    return np.array([collar.as_rotvec(), (collar.inv() * root).as_rotvec(), elbow.as_rotvec(), pronation])
