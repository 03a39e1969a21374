"""The poses that the shipped weights train on.

`random_pose` draws each limb on its own, so it cannot teach how a hidden limb follows from the others, and it keeps the
trunk nearly straight. Whole captured poses teach the first. Dancers' and gymnasts' extremes widen the second.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from etch_core.body.skeleton import JOINT, mirror_pose
from etch_core.datasets.synthetic.poses import (
    LEFT_ARM,
    LEFT_LEG,
    aimed_limb,
    captured_pose,
    facing_anywhere,
    random_pose,
)

Pose = Float[np.ndarray, "22 3"]
_SPINE = [JOINT[name] for name in ("spine1", "spine2", "spine3")]
_NECK, _HIPS = [JOINT["neck"], JOINT["head"]], [JOINT["left_hip"], JOINT["right_hip"]]
# Directions (outward, up, forward) of the upper and the lower segment of a left limb.
_KICKS = (
    ((0.2, 0.6, 1), (0.2, 0.5, 1)),
    ((1, 0.2, 0.4), (1, 0.1, 0.3)),
    ((0.4, -0.4, -1), (0.3, 0, -1)),
    ((0.5, -0.5, -0.8), (-0.3, 0.8, -0.6)),
    ((1, -0.2, 0.5), (-0.9, -0.6, -0.3)),
    ((-0.4, -1, 0.3), (-0.4, -1, 0)),
)
_CROSSINGS = (
    ((0, -1, 0.55), (-1, 0.1, 0.25)),
    ((-0.15, -0.8, 0.75), (-0.8, 0.8, 0)),
    ((-0.3, -0.2, 1), (-1, 0.2, 0.4)),
    ((-0.1, -1, 0.4), (-0.7, -0.7, 0.25)),
    ((0.1, -0.9, 0.6), (-0.25, 1, 0.35)),
    ((0.3, 0.8, 0.6), (-1, 0.6, 0)),
)


def varied_pose(rng: np.random.Generator) -> Pose:
    return list(_POSTURES)[rng.choice(len(_POSTURES), p=list(_POSTURES.values()))](rng)


def _natural(rng: np.random.Generator) -> Pose:
    """Up to a half farther from the ordinary than it was captured."""
    pose = captured_pose(rng)
    if rng.random() < 0.4:
        ordinary = np.mean([captured_pose(rng) for _ in range(4)], axis=0)
        pose += rng.uniform(0, 0.5) * (pose - ordinary)
        for joint, axis, sign in (
            ("left_knee", 0, 1),
            ("right_knee", 0, 1),
            ("left_elbow", 1, -1),
            ("right_elbow", 1, 1),
        ):
            pose[JOINT[joint], axis] = sign * np.clip(sign * pose[JOINT[joint], axis], 0, 2.6)
    pose += rng.normal(0, 0.05, pose.shape)
    return _stood(pose, -rng.uniform(0, 0.7) * pose[_HIPS, 0].max(), rng)


def _bent(rng: np.random.Generator) -> Pose:
    """An arch, a fold, a side bend or a twist, through the hips, the spine and the neck."""
    pose = random_pose(rng) if rng.random() < 0.4 else _natural(rng)
    arch = -rng.uniform(0.4, 1.7) if rng.random() < 0.5 else rng.uniform(-0.5, 1.7)
    bend = np.array([arch, rng.normal(0, 0.45), rng.normal(0, 0.45)])
    pose[_SPINE] = 0.3 * pose[_SPINE] + (rng.dirichlet([5, 4, 4])[:, None] * bend).clip(-0.7, 0.9)
    pose[_NECK] = 0.6 * pose[_NECK] + rng.uniform(-0.1, 0.35) * bend
    tilt = rng.uniform(0, 0.35 if arch < 0 else 0.9) * arch
    pose[_HIPS, 0] = (rng.random() * pose[_HIPS, 0] - tilt).clip(-2.2, 0.7)
    return _stood(pose, tilt, rng)


def _kicking(rng: np.random.Generator) -> Pose:
    pose = _bent(rng) if rng.random() < 0.3 else _natural(rng)
    pose[LEFT_LEG] = aimed_limb(rng, False, _KICKS[rng.integers(len(_KICKS))] + rng.normal(0, 0.22, (2, 3)))
    pose[JOINT["left_ankle"], 0] = rng.uniform(-0.3, 0.9)
    return _stood(pose, rng.uniform(0, 0.7) * max(pose[JOINT["left_hip"], 0], 0), rng)


def _crossing(rng: np.random.Generator) -> Pose:
    """Both arms before the body, where it is easy to take one for the other."""
    pose, sketch = random_pose(rng) if rng.random() < 0.3 else _natural(rng), rng.integers(len(_CROSSINGS))
    for _ in range(2):
        pose[LEFT_ARM] = aimed_limb(rng, True, _CROSSINGS[sketch] + rng.normal(0, 0.17, (2, 3)))
        pose[LEFT_ARM[-1]] += rng.normal(0, 0.25, 3)
        pose, sketch = mirror_pose(pose), sketch if rng.random() < 0.6 else rng.integers(len(_CROSSINGS))
    return pose


def _stood(pose: Pose, forward_lean: float, rng: np.random.Generator) -> Pose:
    """Facing anywhere, and mirrored half of the time."""
    pose[0] = facing_anywhere(rng.normal([forward_lean, 0, 0], 0.15 if rng.random() < 0.93 else 1.2), rng)
    return mirror_pose(pose) if rng.random() < 0.5 else pose


_POSTURES: dict[Callable[[np.random.Generator], Pose], float] = {
    random_pose: 0.4, _natural: 0.3, _bent: 0.12, _kicking: 0.07, _crossing: 0.11,
}  # fmt: skip
