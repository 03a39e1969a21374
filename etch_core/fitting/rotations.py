"""Rotations inside numba kernels. Results go into `out`, since allocating would cost more than the arithmetic."""

import math

import numpy as np
from jaxtyping import Float

from etch_core.jit import kernel


@kernel
def multiply(left: Float[np.ndarray, "3 3"], right: Float[np.ndarray, "3 n"], out: Float[np.ndarray, "3 n"]) -> None:
    for row in range(3):
        a, b, c = left[row, 0], left[row, 1], left[row, 2]
        for column in range(right.shape[1]):
            out[row, column] = a * right[0, column] + b * right[1, column] + c * right[2, column]


@kernel
def _quadratic_in_cross(
    rotvec: Float[np.ndarray, "3"], linear: float, quadratic: float, out: Float[np.ndarray, "3 3"]
) -> None:
    """I + linear K + quadratic K^2, where K v = rotvec x v."""
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        out[i, i] = 1 - quadratic * (rotvec[j] ** 2 + rotvec[k] ** 2)
        out[i, j] = quadratic * rotvec[i] * rotvec[j] - linear * rotvec[k]
        out[j, i] = quadratic * rotvec[i] * rotvec[j] + linear * rotvec[k]


@kernel
def rotvec_to_matrix(
    rotvec: Float[np.ndarray, "3"], rotation: Float[np.ndarray, "3 3"], spin: Float[np.ndarray, "3 3"]
) -> None:
    """`spin` is the left Jacobian: column a is the angular velocity for a unit change in `rotvec[a]`."""
    angle = max(math.sqrt(rotvec[0] ** 2 + rotvec[1] ** 2 + rotvec[2] ** 2), 1e-5)
    sine, versine = math.sin(angle), 2 * math.sin(angle / 2) ** 2
    _quadratic_in_cross(rotvec, sine / angle, versine / angle**2, rotation)
    _quadratic_in_cross(rotvec, versine / angle**2, (angle - sine) / angle**3, spin)


@kernel
def best_rotvec(covariance: Float[np.ndarray, "3 3"], out: Float[np.ndarray, "3"]) -> None:
    """The rotation that best takes sources to targets, given the sum of target times source transposed.

    Horn's quaternion is the top eigenvector of a 4x4 matrix. Repeated squaring finds it, also for half turns.
    """
    trace = covariance[0, 0] + covariance[1, 1] + covariance[2, 2]
    shift = 1e-30
    for i in range(3):
        for j in range(3):
            shift += abs(covariance[i, j])
    horn, squared = np.empty((4, 4)), np.empty((4, 4))
    horn[3, 3] = shift + trace
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        horn[i, i] = shift + 2 * covariance[i, i] - trace
        horn[i, j] = horn[j, i] = covariance[i, j] + covariance[j, i]
        horn[i, 3] = horn[3, i] = covariance[k, j] - covariance[j, k]
    for _ in range(14):
        scale = 1 / (horn[0, 0] + horn[1, 1] + horn[2, 2] + horn[3, 3]) ** 2
        for i in range(4):
            for j in range(4):
                total = 0.0
                for k in range(4):
                    total += horn[i, k] * horn[j, k]
                squared[i, j] = scale * total
        horn, squared = squared, horn
    top = 3
    for i in range(3):
        if horn[i, i] > horn[top, top]:
            top = i
    sine = max(math.sqrt(horn[top, 0] ** 2 + horn[top, 1] ** 2 + horn[top, 2] ** 2), 1e-30)
    angle = math.copysign(2 * math.atan2(sine, abs(horn[top, 3])), horn[top, 3])
    for i in range(3):
        out[i] = horn[top, i] * angle / sine
