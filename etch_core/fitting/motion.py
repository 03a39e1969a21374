"""One shape and a smooth motion for the frames of a take, from a fit of each.

Each frame pulls toward its own landmarks, as hard as their sigmas allow, and every joint's acceleration is held toward
zero. All frames are solved at once, so nothing lags. How firmly an acceleration is held follows from its size nearby:
fast motion, cuts and frames that are far apart are hardly touched, and no frame rate is needed.

The unknowns of a frame are its translation, and for each joint a small turn in that joint's own axes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import solveh_banded
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from etch_core.body.model import BodyModel, BodyParameters
from etch_core.body.skeleton import BODY_JOINTS
from etch_core.fitting.jacobian import marker_jacobian
from etch_core.fitting.markers import MarkerEstimates
from etch_core.fitting.rig import Rig, landmark_rig, pose_rig
from etch_core.fitting.solver import BODY

_MOVES = 3 + 3 * BODY_JOINTS
_SHAPE_ROUNDS, _SMOOTHING_ROUNDS = 3, 4
_CAUCHY_SIGMAS = 3.0
# Keeps a joint that no landmark feels, such as a toe's, where it is.
_DAMPING = 10.0
# Over 1, because neighbouring landmarks err together, and so say less than their sigmas claim.
_STIFFNESS = 6.0
# Smaller accelerations, in metres and radians a frame squared, are all held alike.
_CALM_M, _CALM_RADIANS = 0.005, 0.02
# Larger ones, in either unit, are no motion but unrelated poses, and are let go.
_WILD = 0.6
_NEARBY_FRAMES = 3.0
_FINGER_SIGMA = 0.1


@dataclass(frozen=True, eq=False)
class _Motion:
    betas: Float[np.ndarray, "betas"]
    pose: Float[np.ndarray, "frames joints 3"]
    transl: Float[np.ndarray, "frames 3"]

    def moved(self, steps: Float[np.ndarray, "frames moves"]) -> "_Motion":
        pose = self.pose.copy()
        pose[:, :BODY_JOINTS] = _turned(pose[:, :BODY_JOINTS], steps[:, 3:])
        return replace(self, pose=pose, transl=self.transl + steps[:, :3])


def fit_motion(
    model: BodyModel,
    fits: Sequence[BodyParameters],
    markers: Sequence[MarkerEstimates],
    slots: Int[np.ndarray, "frames"],
) -> list[BodyParameters]:
    """`slots` are the frames' times, rising, in frames."""
    betas = np.median([fit.betas for fit in fits], axis=0)
    motion = _Motion(betas, np.array([fit.pose for fit in fits]), np.array([fit.transl for fit in fits]))
    rig = landmark_rig(model, len(markers[0].positions), len(betas), BODY)
    for _ in range(_SHAPE_ROUNDS):
        motion = _share_shape(rig, motion, markers)
    if len(fits) > 2:
        for _ in range(_SMOOTHING_ROUNDS):
            motion = _smooth_body(rig, motion, markers, slots)
        for joint in range(BODY_JOINTS, len(model.parents)):
            motion.pose[:, joint] = _smooth_finger(motion.pose[:, joint, None], slots)[:, 0]
    return [BodyParameters(motion.betas, *frame) for frame in zip(motion.pose, motion.transl, strict=True)]


def _normal_equations(
    rig: Rig, motion: _Motion, frame: int, markers: MarkerEstimates
) -> Float[np.ndarray, "unknowns unknowns+1"]:
    """For the frame's moves, then the betas. The last column is the gradient."""
    posed = pose_rig(rig, motion.betas, motion.pose[frame], motion.transl[frame])
    jacobian = np.empty((len(posed.markers), 3, _MOVES + len(motion.betas)))
    marker_jacobian(rig, posed, jacobian)
    rows = markers.whitening @ np.dstack([jacobian, markers.positions - posed.markers])
    rows /= np.sqrt(1 + np.square(rows[..., -1]).sum(axis=1) / _CAUCHY_SIGMAS**2)[:, None, None]
    rows = rows.reshape(-1, rows.shape[2])
    by_rotvec = rows[:, 3:_MOVES].reshape(len(rows), BODY_JOINTS, 3).transpose(1, 0, 2)
    by_turn = by_rotvec @ np.linalg.inv(posed.spin[:BODY_JOINTS].transpose(0, 2, 1))
    rows[:, 3:_MOVES] = by_turn.transpose(1, 0, 2).reshape(len(rows), -1)
    system: np.ndarray = (rows.T @ rows)[:-1]
    system[np.diag_indices(len(system))] += np.where(np.arange(len(system)) < _MOVES, _DAMPING, 1e-3)
    return system


def _share_shape(rig: Rig, motion: _Motion, markers: Sequence[MarkerEstimates]) -> _Motion:
    """A Gauss-Newton step. Each frame's moves are eliminated, which leaves what that frame knows of the shape."""
    of_shape, responses = np.zeros((len(motion.betas), len(motion.betas) + 1)), []
    for frame, estimates in enumerate(markers):
        system = _normal_equations(rig, motion, frame, estimates)
        responses.append(np.linalg.solve(system[:_MOVES, :_MOVES], system[:_MOVES, _MOVES:]))
        of_shape += system[_MOVES:, _MOVES:] - system[_MOVES:, :_MOVES] @ responses[-1]
    step = np.linalg.solve(of_shape[:, :-1], of_shape[:, -1])
    return replace(motion, betas=motion.betas + step).moved(np.array(responses) @ np.append(-step, 1))


def _smooth_body(
    rig: Rig, motion: _Motion, markers: Sequence[MarkerEstimates], slots: Int[np.ndarray, "frames"]
) -> _Motion:
    bands, gradient = np.zeros((len(slots), _MOVES, 2 * _MOVES + 1)), np.empty((len(slots), _MOVES))
    row, column = np.tril_indices(_MOVES)
    for frame, estimates in enumerate(markers):
        system = _normal_equations(rig, motion, frame, estimates)
        bands[frame, column, row - column], gradient[frame] = system[row, column], system[:_MOVES, -1]
    changes = np.hstack([np.diff(motion.transl, axis=0), _turns_between(motion.pose[:, :BODY_JOINTS])])
    return motion.moved(_smoothing_steps(bands, gradient, changes, slots, lengths=3))


def _smooth_finger(
    pose: Float[np.ndarray, "frames 1 3"], slots: Int[np.ndarray, "frames"]
) -> Float[np.ndarray, "frames 1 3"]:
    bands = np.zeros((len(slots), 3, 7))
    bands[..., 0] = _FINGER_SIGMA**-2
    return _turned(pose, _smoothing_steps(bands, np.zeros((len(slots), 3)), _turns_between(pose), slots, lengths=0))


def _smoothing_steps(
    bands: Float[np.ndarray, "frames moves 2*moves+1"],
    gradient: Float[np.ndarray, "frames moves"],
    changes: Float[np.ndarray, "frames-1 moves"],
    slots: Int[np.ndarray, "frames"],
    lengths: int,
) -> Float[np.ndarray, "frames moves"]:
    """Adds the accelerations to the frames' own normal equations, and solves them all.

    `bands` holds each column of the matrix from its diagonal down. The first `lengths` moves are a translation.
    """
    moves, gaps = gradient.shape[1], np.diff(slots)[:, None]
    before, after = 1 / gaps[:-1], 1 / gaps[1:]
    accelerations, stencil = np.diff(changes / gaps, axis=0), (before, -before - after, after)
    squares = gaussian_filter1d(accelerations**2, _NEARBY_FRAMES, axis=0)
    # The scan's axes are arbitrary, so they must be treated alike.
    squares[:, :lengths] = squares[:, :lengths].sum(axis=1, keepdims=True) / 3
    calm = np.where(np.arange(moves) < lengths, _CALM_M, _CALM_RADIANS)
    weights = _STIFFNESS / (squares + calm**2) / (1 + squares / _WILD**2) * (before * after) ** 1.5
    for late in range(3):
        gradient[late : late + len(weights)] -= stencil[late] * weights * accelerations
        for early in range(late + 1):
            bands[early : early + len(weights), :, moves * (late - early)] += stencil[late] * stencil[early] * weights
    steps = solveh_banded(bands.reshape(gradient.size, -1).T, gradient.ravel(), overwrite_ab=True, lower=True)
    return np.asarray(steps.reshape(gradient.shape))


def _turns_between(pose: Float[np.ndarray, "frames joints 3"]) -> Float[np.ndarray, "frames-1 3*joints"]:
    rotations = Rotation.from_rotvec(pose)
    return np.asarray((rotations[:-1].inv() * rotations[1:]).as_rotvec().reshape(len(pose) - 1, -1))


def _turned(
    pose: Float[np.ndarray, "frames joints 3"], turns: Float[np.ndarray, "frames 3*joints"]
) -> Float[np.ndarray, "frames joints 3"]:
    return np.asarray((Rotation.from_rotvec(pose) * Rotation.from_rotvec(turns.reshape(pose.shape))).as_rotvec())
