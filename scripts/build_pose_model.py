"""Fit the generator's pose model, a Gaussian mixture, to CMU motion capture.

python -m scripts.build_pose_model CMU_CLIPS.npz
"""

import sys
from pathlib import Path

import numpy as np
from scipy.cluster.vq import kmeans2

from etch_core.body.skeleton import mirror_pose
from scripts.mocap import read_poses

OUTPUT = Path(__file__).parents[1] / "etch_core" / "assets" / "pose_model.npz"
COMPONENTS = 96
RANK = 16


def main(clips: Path) -> None:
    poses = read_poses(clips)
    joints = np.concatenate([poses, mirror_pose(poses)])[:, 1:].reshape(2 * len(poses), -1)
    means, component = kmeans2(joints, COMPONENTS, iter=25, minit="++", rng=0)
    factors = []
    for index, mean in enumerate(means):
        spread = joints[component == index] - mean
        variances, axes = np.linalg.eigh(spread.T @ spread / len(spread))
        factors.append(axes[:, -RANK:] * np.sqrt(variances[-RANK:].clip(0)))
    # The root favours rare poses over standing and walking, which most frames are.
    shares = np.sqrt(np.bincount(component))
    np.savez_compressed(
        OUTPUT, shares=shares / shares.sum(), means=means.astype(np.float16), factors=np.array(factors, np.float16)
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
