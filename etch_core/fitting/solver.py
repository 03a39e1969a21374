"""From markers to body parameters: the priors, the first guess, and the axes and units that the descent works in."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from jaxtyping import Bool, Float, Int

from etch_core.body.model import BodyModel, BodyParameters
from etch_core.body.skeleton import BODY_JOINTS, JOINT_NAMES
from etch_core.errors import InputError
from etch_core.fitting.descent import ADAPTIVE, Descent, FixedSteps, descend, ranked, room_for_descent
from etch_core.fitting.jacobian import nonzero_columns
from etch_core.fitting.markers import MarkerEstimates
from etch_core.fitting.rig import Rig, landmark_rig
from etch_core.fitting.rotations import best_quaternion, quaternion_to_rotvec, rotation_and_spin
from etch_core.fitting.start import Votes, closed_form_start, start_votes
from etch_core.fitting.triples import ORIGIN, ZEROS, Triple, dot, matrix, put, put_rows, transposed, vector
from etch_core.jit import in_place_kernel, subroutine

BODY = tuple(range(BODY_JOINTS))
MIN_MARKERS = 6
# More components than this add nothing that the landmarks can tell.
MAX_BETAS = 32

# Radians about x, y and z. Knees and elbows are hinges.
_POSE_SIGMA = {
    "pelvis": (np.inf,) * 3, "hip": (0.8, 0.4, 0.4), "knee": (1.0, 0.2, 0.15), "ankle": (0.4, 0.3, 0.25),
    "foot": (0.12, 0.06, 0.06), "spine1": (0.3, 0.15, 0.15), "spine2": (0.2, 0.15, 0.15), "spine3": (0.15, 0.15, 0.15),
    "neck": (0.3, 0.3, 0.2), "head": (0.3, 0.3, 0.2), "collar": (0.15, 0.2, 0.25), "shoulder": (0.6, 0.7, 0.8),
    "elbow": (0.5, 1.0, 0.4), "wrist": (0.5, 0.3, 0.45),
}  # fmt: skip
_OTHER_POSE_SIGMA = (0.4, 0.4, 0.4)


@dataclass(frozen=True, eq=False)
class MarkerFit:
    parameters: BodyParameters
    residuals_m: Float[np.ndarray, "markers"]
    """NaN where a marker was missing."""


def fit_in_two_stages(model: BodyModel, markers: MarkerEstimates, betas: int = 10) -> MarkerFit:
    """The paper's fit: two betas first, then all of them."""
    free = tuple(range(len(model.parents))) if model.model_type == "smpl" else BODY
    rough = fit_markers(
        model, markers, betas=min(2, betas), free_joints=free, max_steps=30, fixed=FixedSteps(0.5, 0.01)
    )
    return fit_markers(
        model,
        markers,
        betas=betas,
        start=rough.parameters,
        free_joints=free,
        max_steps=50,
        fixed=FixedSteps(0.2, 0.001),
    )


def fit_markers(
    model: BodyModel,
    markers: MarkerEstimates,
    *,
    betas: int | None = None,
    start: BodyParameters | None = None,
    free_joints: tuple[int, ...] = BODY,
    max_steps: int = 20,
    shape_prior: float = 1.0,
    fixed: FixedSteps | None = None,
) -> MarkerFit:
    """`betas` is how many to fit, at most. Joints that are not free keep their start, or the relaxed pose."""
    return fit_batch(
        model, [markers], starts=[start], betas=betas, free_joints=free_joints, max_steps=max_steps,
        shape_prior=shape_prior, fixed=fixed,
    )[0]  # fmt: skip


def fit_batch(
    model: BodyModel,
    batch: Sequence[MarkerEstimates],
    *,
    starts: Sequence[BodyParameters | None] = (),
    betas: int | None = None,
    free_joints: tuple[int, ...] = BODY,
    max_steps: int = 20,
    shape_prior: float = 1.0,
    fixed: FixedSteps | None = None,
) -> list[MarkerFit]:
    """`fit_markers` for each body, in one call of the kernel. All have the same count of markers."""
    if not batch:
        return []
    positions = np.array([markers.positions for markers in batch], np.float64, order="C")
    whitening = np.array([markers.whitening for markers in batch], np.float64, order="C")
    residuals_m, count = np.empty(positions.shape[:2]), positions.shape[1]
    if (positions.shape[2:], whitening.shape[1:]) != ((3,), (count, 3, 3)):
        raise InputError(f"Each of the {count} markers needs three coordinates and a 3 x 3 whitening.")
    if count > len(model.landmarks):
        raise InputError(f"Got {count} markers, but the body model has only {len(model.landmarks)}.")
    _require_markers(count)
    betas = min(MAX_BETAS if betas is None else betas, model.shapedirs.shape[2])
    rig, votes, nonzero, prior = _tables(model, count, betas, free_joints, shape_prior)

    parameters, is_started = np.zeros((len(batch), len(prior))), np.zeros(len(batch), bool)
    transl, shape = parameters[:, :3], parameters[:, 3 + rig.joints.size :]
    pose = parameters[:, 3 : 3 + rig.joints.size].reshape(len(batch), -1, 3)
    pose[:] = model.relaxed_pose()
    for body, start in enumerate(starts):
        if start is not None:
            transl[body], pose[body], is_started[body] = start.transl, start.pose, True
            shape[body, : len(start.betas)] = start.betas[:betas]

    descent = room_for_descent(rig, nonzero, prior, max_steps, fixed or ADAPTIVE)
    _require_markers(_fit_each(descent, votes, positions, whitening, is_started, parameters, residuals_m))
    if not np.isfinite(parameters).all():
        raise InputError("The fit diverged. The markers must be those of one person, in metres.")
    return list(map(MarkerFit, map(BodyParameters, shape, pose, transl), residuals_m))


def _require_markers(found: int) -> None:
    if found < MIN_MARKERS:
        raise InputError(f"Only {found} markers were found, and a fit needs {MIN_MARKERS}.")


@lru_cache(maxsize=32)
def _tables(
    model: BodyModel, markers: int, betas: int, free_joints: tuple[int, ...], shape_prior: float
) -> tuple[Rig, Votes, Int[np.ndarray, "markers most"], Float[np.ndarray, "parameters"]]:
    rig = landmark_rig(model, markers, betas, free_joints)
    sigmas = np.full(rig.joints.shape, _OTHER_POSE_SIGMA)
    sigmas[:BODY_JOINTS] = [_POSE_SIGMA[name.split("_")[-1]] for name in JOINT_NAMES[:BODY_JOINTS]]
    prior = np.concatenate([np.zeros(3), sigmas.ravel() ** -2.0, np.full(betas, shape_prior)])
    return rig, start_votes(rig), nonzero_columns(rig), prior


@in_place_kernel
def _fit_each(
    descent: Descent,
    votes: Votes,
    positions: Float[np.ndarray, "bodies markers 3"],
    whitenings: Float[np.ndarray, "bodies markers 3 3"],
    is_started: Bool[np.ndarray, "bodies"],
    bodies: Float[np.ndarray, "bodies parameters"],
    residuals_m: Float[np.ndarray, "bodies markers"],
) -> int:
    """Overwrites the markers. Stops at a body with too few, and returns how many the last body had."""
    rig, count, found = descent.rig, positions.shape[1], 0
    for body in range(len(bodies)):
        # The precisions borrow the residuals' memory.
        targets, whitening, parameters, precision = positions[body], whitenings[body], bodies[body], residuals_m[body]
        found, centre = 0, ORIGIN
        for marker in range(count):
            target, (x, y, z) = vector(targets[marker]), matrix(whitening[marker])
            precision[marker] = (dot(x, x) + dot(y, y) + dot(z, z)) / 3
            # Fast maths would take `isfinite` for granted.
            if 0 < precision[marker] < np.inf and dot(target, target) < np.inf:
                found, centre = found + 1, centre + target
            else:
                precision[marker] = 0.0
        if found < MIN_MARKERS:
            break
        centre, typical = centre * (1 / found), ranked(precision, count - found + found // 2)
        for marker in range(count):
            precision[marker] /= typical
            put(targets[marker], vector(targets[marker]) - centre if precision[marker] else ORIGIN)
        if is_started[body]:
            put(parameters, vector(parameters) - centre)
        elif descent.fixed.share == 0:
            closed_form_start(rig, votes, targets, precision, parameters, descent.posed)

        # Damped steps depend on the axes that they are taken in. In the start's own, the fit turns with its markers.
        axes = rotation_and_spin(vector(parameters[3:]))[0]
        # This scale puts a typical marker's whitened residual in metres.
        scaled_axes = axes * (1 / math.sqrt(typical))
        for marker in range(count):
            put(targets[marker], transposed(axes) @ vector(targets[marker]))
            put_rows(whitening[marker], matrix(whitening[marker]) @ scaled_axes if precision[marker] else ZEROS)
        _move(rig, parameters, transposed(axes), ORIGIN)
        descend(descent, targets, whitening, found, parameters)
        _move(rig, parameters, axes, centre)
        for marker in range(count):
            miss = vector(targets[marker]) - vector(descent.posed.markers[marker])
            residuals_m[body, marker] = math.sqrt(dot(miss, miss)) if precision[marker] else np.nan
    return found


@subroutine
def _move(rig: Rig, parameters: Float[np.ndarray, "parameters"], rotation: Triple, shift: Triple) -> None:
    """Turns the body about the origin, and then shifts it."""
    pelvis = vector(rig.joints[0])
    for beta, amount in enumerate(parameters[3 + rig.joints.size :]):
        pelvis += vector(rig.joint_shapedirs[0, :, beta]) * amount
    put(parameters, rotation @ (vector(parameters) + pelvis) - pelvis + shift)
    axis, scalar = best_quaternion(rotation @ rotation_and_spin(vector(parameters[3:]))[0])
    put(parameters[3:], quaternion_to_rotvec(axis, scalar))
