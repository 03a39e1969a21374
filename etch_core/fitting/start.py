"""A closed-form first pose: one reweighted rigid fit for each joint, down the tree."""

import numpy as np
from jaxtyping import Float

from etch_core.fitting.rig import Rig
from etch_core.fitting.rotations import best_rotvec, multiply, rotvec_to_matrix
from etch_core.jit import kernel

_OUTLIER_M = 0.06
_ROUNDS = 3
# In square metres: keeps a joint with too few markers in line with its parent.
_STIFFNESS = 4e-4


@kernel
def closed_form_start(
    rig: Rig,
    targets: Float[np.ndarray, "markers 3"],
    trust: Float[np.ndarray, "markers"],
    pose: Float[np.ndarray, "joints 3"],
    transl: Float[np.ndarray, "3"],
) -> None:
    """Overwrites `transl` and the free joints of `pose`. `trust` is about 1, and 0 for a missing marker."""
    count, markers = len(rig.parents), len(targets)
    rotations, joints = np.empty((count, 3, 3)), np.empty((count, 3))
    covariance, local, spin, sums = np.empty((3, 3)), np.empty((3, 3)), np.empty((3, 3)), np.empty((2, 3))
    near, shares = np.empty((markers, 2, 3)), np.empty((markers, 2))
    for joint in range(count):
        parent = rig.parents[joint]
        above = rotations[parent] if joint else np.eye(3)
        for i in range(3):
            joints[joint, i] = joints[parent, i] if joint else 0.0
            for j in range(3 if joint else 0):
                joints[joint, i] += above[i, j] * (rig.joints[joint, j] - rig.joints[parent, j])

        # Rest and target positions about the joint, in the parent's frame.
        used = 0
        for marker in range(markers if rig.column[joint] >= 0 else 0):
            share = trust[marker] * rig.start_shares[joint, marker]
            if share > 0:
                for i in range(3):
                    near[used, 0, i] = rig.template[marker, i] - rig.joints[joint, i]
                    near[used, 1, i] = 0.0
                    for j in range(3):
                        near[used, 1, i] += above[j, i] * (targets[marker, j] - joints[joint, j])
                shares[used, 0] = shares[used, 1] = share
                used += 1

        rotvec_to_matrix(pose[joint], local, spin)
        sums.fill(0.0)
        for _ in range(_ROUNDS if used else 0):
            # Below the root, the joint itself is one more point, at the origin on both sides.
            total = 2.0 if joint else 1e-12
            covariance.fill(0.0)
            sums.fill(0.0)
            for point in range(used):
                total += shares[point, 1]
                for i in range(3):
                    sums[0, i] += shares[point, 1] * near[point, 0, i]
                    sums[1, i] += shares[point, 1] * near[point, 1, i]
                    for j in range(3):
                        covariance[i, j] += shares[point, 1] * near[point, 1, i] * near[point, 0, j]
            for i in range(3):
                covariance[i, i] += _STIFFNESS if joint else 0.0
                for j in range(3):
                    covariance[i, j] -= sums[1, i] * sums[0, j] / total
            best_rotvec(covariance, pose[joint])
            rotvec_to_matrix(pose[joint], local, spin)
            for i in range(3):
                for j in range(3):
                    sums[1, i] -= local[i, j] * sums[0, j]
                sums[1, i] /= total
            for point in range(used):
                miss = 0.0
                for i in range(3):
                    error = near[point, 1, i] - sums[1, i]
                    for j in range(3):
                        error -= local[i, j] * near[point, 0, j]
                    miss += error**2
                shares[point, 1] = shares[point, 0] / (1 + miss / _OUTLIER_M**2)
        multiply(above, local, rotations[joint])
        for i in range(3 if joint == 0 else 0):
            joints[0, i] = sums[1, i]
            transl[i] = joints[0, i] - rig.joints[0, i]
