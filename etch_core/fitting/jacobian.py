"""How a rig's markers change with its parameters, pose correctives included, in single precision.

Sixteen joints or betas are worked on at once. The columns are therefore every joint's x, every y and every z, as far
as the last free joint, and then the betas and the translation.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from etch_core.fitting.lanes import LANES, lane_zeros, load
from etch_core.fitting.rig import PosedRig, Rig, carried, corrective, entries, listed
from etch_core.fitting.triples import (
    IDENTITY,
    ZEROS,
    cross,
    lanes,
    matrix,
    put,
    put_lanes,
    put_rows,
    transposed,
    vector,
    zero_lanes,
)
from etch_core.jit import in_place_kernel, subroutine


class Jacobian(NamedTuple):
    rows: Float[np.ndarray, "markers 3 padded"]
    columns: Int[np.ndarray, "parameters"]
    """-1 for those of a held joint."""
    joints: int
    size: int
    spins: Float[np.ndarray, "3 3 padded_joints"]
    """For each of a joint's parameters, its angular velocity in the world."""
    pivots: Float[np.ndarray, "3 padded_joints"]
    feature_rates: Float[np.ndarray, "groups 3 9*16"]
    offset_rates: Float[np.ndarray, "joints 3 padded_betas"]


def room_for_jacobian(rig: Rig) -> Jacobian:
    count, joints = len(rig.joints), int(rig.is_free.nonzero()[0].max(initial=0)) + 1
    size = 3 * joints + rig.betas + 3
    of_pose = np.where(rig.is_free[:, None], np.arange(count)[:, None] + joints * np.arange(3), -1)
    columns = np.concatenate([np.arange(size - 3, size), of_pose.ravel(), np.arange(3 * joints, size - 3)])
    rows, twists = lane_zeros(len(rig.template), 3, size + LANES), (lane_zeros(3, 3, joints), lane_zeros(3, joints))
    rates = lane_zeros(joints // LANES + 1, 3, 9 * LANES), lane_zeros(count, 3, rig.betas)
    return Jacobian(rows, columns, joints, size, *twists, *rates)


def nonzero_columns(rig: Rig) -> Int[np.ndarray, "markers most"]:
    moves, (count, groups) = abs(rig.weights) @ rig.turned_by > 0, rig.posedirs.shape[:2]
    moves[:, : groups * LANES] |= rig.posedirs.reshape(count, groups, 27, LANES).any(axis=2).reshape(count, -1)
    of_joints = moves[:, : room_for_jacobian(rig).joints]
    return listed(np.hstack([of_joints, of_joints, of_joints, np.ones((count, rig.betas + 3), bool)]))


def marker_jacobian(rig: Rig, posed: PosedRig, out: Float[np.ndarray, "markers 3 unknowns"]) -> None:
    """The unknowns are the translation, three for each free joint, then the betas."""
    jacobian = room_for_jacobian(rig)
    whitened_jacobian(rig, posed, np.tile(np.eye(3), (len(out), 1, 1)), jacobian)
    _take_columns(jacobian.rows, jacobian.columns[jacobian.columns >= 0].astype(np.uint32), out)


@in_place_kernel
def _take_columns(rows: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    for marker in range(len(out)):
        for axis in range(3):
            for unknown in range(len(columns)):
                out[marker, axis, unknown] = rows[marker, axis, columns[unknown]]


@in_place_kernel
def whitened_jacobian(rig: Rig, posed: PosedRig, whitening: Float[np.ndarray, "markers 3 3"], out: Jacobian) -> None:
    _joint_rates(rig, posed, out)
    for marker in range(len(whitening)):
        whiten, unposed, rows = matrix(whitening[marker]), vector(posed.unposed[marker]), out.rows[marker]
        bones, weights, blended = entries(rig.bound_to[marker]), rig.weights[marker], ZEROS
        for bone in bones:
            blended += matrix(posed.rotations[bone]) * weights[bone]

        # The last group spills into the columns that follow, so it goes first and is overwritten.
        last = min(max(bones[-1] // LANES, rig.corrected_groups[marker] - 1), (out.joints - 1) // LANES)
        for group in range(last, -1, -1):
            first, arms = LANES * group, zero_lanes()
            for bone in bones:
                if bone >= first:
                    arm = carried(posed, bone, unposed) - vector(posed.joints[0]) - lanes(out.pivots, first)
                    arms += arm * (weights[bone] * load(rig.turned_by[bone], first))
            for axis in range(3):
                rates = cross(lanes(out.spins[axis], first), arms)
                if group < rig.corrected_groups[marker]:
                    rates += blended @ corrective(rig.posedirs[marker, group], out.feature_rates[group, axis])
                put_lanes(rows, axis * out.joints + first, whiten @ rates)
        for first in range(0, rig.betas, LANES):
            rates = blended @ lanes(rig.shapedirs[marker], first)
            for bone in bones:
                rates += lanes(out.offset_rates[bone], first) * weights[bone]
            put_lanes(rows, 3 * out.joints + first, whiten @ rates)
        put_rows(rows[:, out.size - 3 :], whiten)


@subroutine
def _joint_rates(rig: Rig, posed: PosedRig, out: Jacobian) -> None:
    for joint, parent in enumerate(rig.parents):
        above = matrix(posed.rotations[parent]) if joint else IDENTITY
        for first in range(0, rig.betas, LANES):
            inherited = lanes(out.offset_rates[parent], first) if joint else zero_lanes()
            own = (above - matrix(posed.rotations[joint])) @ lanes(rig.joint_shapedirs[joint], first)
            put_lanes(out.offset_rates[joint], first, inherited + own)
        if rig.is_free[joint]:
            # From the root, since single precision is too coarse for a scan's own coordinates.
            put(out.pivots[:, joint], vector(posed.joints[joint]) - vector(posed.joints[0]))
            for axis, spin in enumerate(transposed(matrix(posed.spin[joint]))):
                put(out.spins[axis, :, joint], above @ spin)
                for column, direction in enumerate(transposed(matrix(posed.local[joint]))):
                    first = LANES * column + joint % LANES
                    put(out.feature_rates[joint // LANES, axis, first :: 3 * LANES], cross(spin, direction))
