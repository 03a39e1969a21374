"""Rotations inside numba kernels. A quaternion is its vector and its scalar part, and may have any length."""

import math

from etch_core.fitting.triples import Triple, dot
from etch_core.jit import subroutine


@subroutine
def _quadratic_in_cross(axis: Triple, linear: float, quadratic: float) -> Triple:
    """I + linear K + quadratic K^2, where K v = axis x v."""
    (x, y, z), (a, b, c), (p, q, r) = axis, axis * linear, axis * quadratic
    return Triple(
        Triple(1 - q * y - r * z, p * y - c, p * z + b),
        Triple(p * y + c, 1 - p * x - r * z, q * z - a),
        Triple(p * z - b, q * z + a, 1 - p * x - q * y),
    )


@subroutine
def rotation_and_spin(rotvec: Triple) -> tuple[Triple, Triple]:
    """The spin is the left Jacobian: column a is the angular velocity for a unit change in `rotvec[a]`."""
    angle = max(math.sqrt(dot(rotvec, rotvec)), 1e-5)
    sine, cosine = math.sin(angle / 2) / angle, math.cos(angle / 2)
    first, second = 2 * sine * cosine, 2 * sine * sine
    third = (1 - first) / (angle * angle)
    return _quadratic_in_cross(rotvec, first, second), _quadratic_in_cross(rotvec, second, third)


@subroutine
def quaternion_to_matrix(axis: Triple, scalar: float) -> Triple:
    scale = 2 / (dot(axis, axis) + scalar * scalar)
    return _quadratic_in_cross(axis, scale * scalar, scale)


@subroutine
def quaternion_to_rotvec(axis: Triple, scalar: float) -> Triple:
    length = max(math.sqrt(dot(axis, axis)), 1e-30)
    return axis * (math.copysign(2 * math.atan2(length, abs(scalar)), scalar) / length)


@subroutine
def best_quaternion(covariance: Triple) -> tuple[Triple, float]:
    """The rotation that best takes sources to targets, given the sum of target times source transposed.

    It is the top eigenvector of Horn's symmetric 4x4 matrix. Repeated squaring finds it, also for half turns.
    """
    top, middle, low = (a, b, c), (d, e, f), (g, h, i) = covariance
    # Leaves no eigenvalue negative.
    shift = math.sqrt(3 * (dot(top, top) + dot(middle, middle) + dot(low, low))) + 1e-30
    xx, yy, zz, ww = shift + a - e - i, shift - a + e - i, shift - a - e + i, shift + a + e + i
    xy, xz, yz, xw, yw, zw = b + d, c + g, f + h, h - f, c - g, d - b
    for _ in range(14):
        trace = xx + yy + zz + ww
        scale = 1 / (trace * trace)
        xx, yy, zz, ww, xy, xz, yz, xw, yw, zw = (
            scale * (xx * xx + xy * xy + xz * xz + xw * xw), scale * (xy * xy + yy * yy + yz * yz + yw * yw),
            scale * (xz * xz + yz * yz + zz * zz + zw * zw), scale * (xw * xw + yw * yw + zw * zw + ww * ww),
            scale * (xy * (xx + yy) + xz * yz + xw * yw), scale * (xz * (xx + zz) + xy * yz + xw * zw),
            scale * (yz * (yy + zz) + xy * xz + yw * zw), scale * (xw * (xx + ww) + xy * yw + xz * zw),
            scale * (yw * (yy + ww) + xy * xw + yz * zw), scale * (zw * (zz + ww) + xz * xw + yz * yw),
        )  # fmt: skip
        # The trace is 1 once a single eigenvalue is left.
        if xx + yy + zz + ww > 1 - 1e-4:
            break
    if ww >= max(xx, yy, zz):
        return Triple(xw, yw, zw), ww
    if xx >= max(yy, zz):
        return Triple(xx, xy, xz), xw
    return (Triple(xy, yy, yz), yw) if yy >= zz else (Triple(xz, yz, zz), zw)
