"""A take's parameters, as Meshcapade's `.smpl` and as AMASS's npz.

The open body has SMPL-H's joints but a shape space of its own, so it goes out as SMPL-H's pose, without a shape.
"""

import io

import numpy as np

from etch_core.body.skeleton import BODY_JOINTS, HAND_JOINTS, JOINT_NAMES
from etch_core.exports.takes import SavedTake

_CODEC_VERSION = 2
_SMPL_VERSION = {"smpl": 0, "smplh": 1, "open": 1, "smplx": 2}
_GENDER = {"neutral": 0, "male": 1, "female": 2}
_AMASS_BETAS = 16


def smpl_bytes(take: SavedTake, fps: float) -> bytes:
    """Its readers refuse a key that they do not know."""
    first, pose = take.fits[0], take.pose
    codes = {
        "codecVersion": _CODEC_VERSION,
        "smplVersion": _SMPL_VERSION[first.model_type],
        "gender": _GENDER[first.gender],
        "frameCount": len(pose),
    }
    values = {"frameRate": np.array(fps), "bodyTranslation": take.transl, "bodyPose": pose}
    if first.model_type != "smpl":
        body, head, left, right = np.split(pose, [BODY_JOINTS, -2 * HAND_JOINTS, -HAND_JOINTS], axis=1)
        values |= {"bodyPose": body, "leftHandPose": left, "rightHandPose": right}
        if head.size:
            values["headPose"] = head
    if first.model_type != "open":
        values["shapeParameters"] = take.betas
    return _npz(
        {key: np.array(code, np.int32) for key, code in codes.items()}
        | {key: value.astype(np.float32) for key, value in values.items()}
    )


def amass_bytes(take: SavedTake, fps: float) -> bytes:
    first, poses = take.fits[0], take.pose.reshape(len(take.pose), -1)
    arrays = {
        # Importers expect at least SMPL-H's width, also of SMPL.
        "poses": np.pad(poses, ((0, 0), (0, max(0, 3 * len(JOINT_NAMES) - poses.shape[1])))),
        "trans": take.transl,
        "betas": take.betas,
        "gender": first.gender,
        "surface_model_type": first.model_type,
        # AMASS itself spells it both ways.
        "mocap_frame_rate": fps,
        "mocap_framerate": fps,
        "fitted": np.isin(np.arange(len(poses)), take.slots),
    }
    if first.model_type == "open":
        # Readers insist on betas. Zeros are the mean shape.
        arrays |= {"surface_model_type": "smplh", "betas": np.zeros(_AMASS_BETAS), "open_body_betas": take.betas}
    return _npz({key: np.asarray(value) for key, value in arrays.items()})


def _npz(arrays: dict[str, np.ndarray]) -> bytes:
    file = io.BytesIO()
    np.savez_compressed(file, allow_pickle=False, **arrays)
    return file.getvalue()
