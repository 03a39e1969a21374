"""SMPL-H's joint tree. SMPL and SMPL-X share its first 22 joints.

The rest pose is a T, with +Y up, the body facing +Z and its left at +X.
"""

import numpy as np
from jaxtyping import Float

BODY_JOINT_NAMES = (
    "pelvis", "left_hip", "right_hip", "spine1", "left_knee", "right_knee", "spine2", "left_ankle", "right_ankle",
    "spine3", "left_foot", "right_foot", "neck", "left_collar", "right_collar", "head", "left_shoulder",
    "right_shoulder", "left_elbow", "right_elbow", "left_wrist", "right_wrist",
)  # fmt: skip
BODY_JOINTS = len(BODY_JOINT_NAMES)
FINGERS = ("index", "middle", "pinky", "ring", "thumb")
HAND_JOINTS = 3 * len(FINGERS)
JOINT_NAMES = BODY_JOINT_NAMES + tuple(
    f"{side}_{finger}{link}" for side in ("left", "right") for finger in FINGERS for link in (1, 2, 3)
)
JOINT = {name: index for index, name in enumerate(JOINT_NAMES)}

_BODY_PARENTS = [-1, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9, 12, 13, 14, 16, 17, 18, 19]
PARENTS = np.array(
    _BODY_PARENTS
    + [
        JOINT[name.split("_")[0] + "_wrist"] if name.endswith("1") else JOINT[name] - 1
        for name in JOINT_NAMES[BODY_JOINTS:]
    ]
)
MIRROR_JOINTS = np.array(
    [JOINT[name.replace("left", "right") if "left" in name else name.replace("right", "left")] for name in JOINT_NAMES]
)
# Reflecting in the plane x = 0 turns an axis-angle vector into this multiple of itself.
MIRROR_ROTVEC = np.array([1.0, -1.0, -1.0])

_OFFSETS_CM = {
    "pelvis": (0, -1.8, 5.5), "spine1": (0, -0.4, 2.6), "spine2": (0, 6.3, 6.3), "spine3": (0, -2.7, 7.7),
    "neck": (0, -3.5, 0), "head": (0, -1.8, 3.9), "hip": (-6.1, -5.0, 3.1), "knee": (1.3, -2.3, 0.3),
    "ankle": (0, 4.3, 1.0), "foot": (0, 1.0, -2.6), "collar": (5.8, -4.9, -0.8), "shoulder": (1.8, 0.9, -2.8),
    "elbow": (0.7, -0.3, 1.0), "wrist": (1.4, -0.3, -1.0),
}  # fmt: skip
# SMPL's joints are not where bones turn. On a person of 1.8 m they lie so far (left, up, forward) from there.
OFFSET_FROM_BONE_CM = np.array(
    [np.multiply(_OFFSETS_CM.get(name.split("_")[-1], 0), (1 - 2 * ("right" in name), 1, 1)) for name in JOINT_NAMES]
)


def mirror_pose(pose: Float[np.ndarray, "*batch joints 3"]) -> Float[np.ndarray, "*batch joints 3"]:
    return np.asarray(pose[..., MIRROR_JOINTS[: pose.shape[-2]], :] * MIRROR_ROTVEC)


def left_hand_pose(curl: float) -> Float[np.ndarray, "15 3"]:
    """A left hand from flat (0) to a fist (1)."""
    pose = np.zeros((len(FINGERS), 3, 3))
    pose[:4, :, 2] = -curl * np.array([1.35, 1.6, 1.0])
    pose[4] = curl * np.array([[0.5, 0.2, 0.0], [0.3, 0.5, -0.2], [0.3, 0.6, -0.2]])
    return pose.reshape(HAND_JOINTS, 3)


RELAXED_CURL = 0.25


def hands_pose(left_curl: float = RELAXED_CURL, right_curl: float = RELAXED_CURL) -> Float[np.ndarray, "30 3"]:
    return np.concatenate([left_hand_pose(left_curl), left_hand_pose(right_curl) * MIRROR_ROTVEC])
