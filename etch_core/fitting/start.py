"""A closed-form first pose: one reweighted rigid fit for each joint, down the tree."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from etch_core.fitting.rig import PosedRig, Rig, entries, listed
from etch_core.fitting.rotations import best_quaternion, quaternion_to_matrix, quaternion_to_rotvec, rotation_and_spin
from etch_core.fitting.triples import IDENTITY, ORIGIN, ZEROS, dot, matrix, outer, put, put_rows, transposed, vector
from etch_core.jit import subroutine

_OUTLIER_M = 0.06
_ROUNDS = 3
# In square metres: keeps a joint with too few markers in line with its parent.
_STIFFNESS = 4e-4


class Votes(NamedTuple):
    shares: Float[np.ndarray, "joints markers"]
    """How much each marker says about each joint's first rotation."""
    voters: Int[np.ndarray, "joints most"]
    """Lists the markers that have a share."""


def start_votes(rig: Rig) -> Votes:
    """A joint hears from its own skin and that of held children; one on the midline, from all the trunk above it."""
    on_midline = np.abs(rig.joints[:, 0]) < 0.02
    is_child = rig.parents == np.arange(len(rig.parents))[:, None]
    of_bones = np.triu(0.3 * np.outer(on_midline, on_midline))
    of_bones[0, is_child[0] & ~on_midline] = 0.02
    of_bones[is_child & ~rig.is_free | np.eye(len(rig.parents), dtype=bool)] = 1.0
    shares = rig.is_free[:, None] * of_bones @ rig.weights.T
    return Votes(shares, listed(shares > 0))


@subroutine
def closed_form_start(
    rig: Rig,
    votes: Votes,
    targets: Float[np.ndarray, "markers 3"],
    precision: Float[np.ndarray, "markers"],
    parameters: Float[np.ndarray, "parameters"],
    scratch: PosedRig,
) -> None:
    """Overwrites the translation and the free joints. `precision` is about 1, and 0 for a missing marker."""
    for joint, parent in enumerate(rig.parents):
        rotvec, rest, above, pivot = parameters[3 + 3 * joint :], vector(rig.joints[joint]), IDENTITY, ORIGIN
        if joint:
            above = matrix(scratch.rotations[parent])
            pivot = above @ (rest - vector(rig.joints[parent])) + vector(scratch.joints[parent])
        rotation, shift = above @ rotation_and_spin(vector(rotvec))[0], ORIGIN
        for round_ in range(_ROUNDS):
            weight, sources, aims, covariance = 0.0, ORIGIN, ORIGIN, ZEROS
            for marker in entries(votes.voters[joint]):
                source, aim = vector(rig.template[marker]) - rest, vector(targets[marker]) - pivot
                share = min(precision[marker], 1.0) * votes.shares[joint, marker]
                if round_:
                    miss = aim - rotation @ source - shift
                    share /= 1 + dot(miss, miss) / _OUTLIER_M**2
                weight, sources, aims = weight + share, sources + source * share, aims + aim * share
                covariance += outer(aim * share, source)
            if weight == 0:
                break
            # Below the root, the joint itself is one more point, at the origin on both sides.
            weight += 2.0 if joint else 0.0
            covariance = transposed(above) @ (covariance - outer(aims * (1 / weight), sources))
            axis, scalar = best_quaternion(covariance + IDENTITY * (_STIFFNESS if joint else 0.0))
            rotation = above @ quaternion_to_matrix(axis, scalar)
            shift = (aims - rotation @ sources) * (1 / weight)
            if round_ == _ROUNDS - 1:
                put(rotvec, quaternion_to_rotvec(axis, scalar))
        put_rows(scratch.rotations[joint], rotation)
        put(scratch.joints[joint], pivot if joint else shift)
    put(parameters, vector(scratch.joints[0]) - vector(rig.joints[0]))
