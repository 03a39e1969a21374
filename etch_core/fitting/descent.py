"""Levenberg-Marquardt with a Cauchy loss and weak priors.

The noise level is estimated from the residuals, so the sigmas only have to be right relative to each other, and the
priors vanish on exact markers. With `FixedSteps` the same descent is the paper's: plain least squares.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from etch_core.fitting.jacobian import Jacobian, room_for_jacobian, whitened_jacobian
from etch_core.fitting.lanes import lane_zeros
from etch_core.fitting.normal_equations import System, add_products, solve_damped
from etch_core.fitting.rig import PosedRig, Rig, entries, pose_into, room_for_pose
from etch_core.fitting.triples import dot, matrix, put, put_rows, vector
from etch_core.jit import subroutine

# The median squared length of a residual with unit variance on each axis, after the fit has absorbed its share.
_MEDIAN_SQUARE = 1.6
_CAUCHY_SIGMAS = 4.0
# The loss starts this wide and narrows each step, so that a poor start does not make good markers look like outliers.
_FIRST_CAUCHY_M = 0.15
_SETTLED_M = 3e-4


class FixedSteps(NamedTuple):
    """Gauss-Newton with no prior, no robust loss, no first guess and no step refused."""

    share: float
    """How much of each step to take."""
    damping: float


ADAPTIVE = FixedSteps(0.0, 0.0)


class Descent(NamedTuple):
    """The settings, and from `posed` on, the memory that one body after another works in."""

    rig: Rig
    nonzero_columns: Int[np.ndarray, "markers most"]
    prior: Float[np.ndarray, "parameters"]
    """Precisions about zero."""
    max_steps: int
    fixed: FixedSteps
    posed: PosedRig
    jacobian: Jacobian
    system: System
    eliminated: Float[np.ndarray, "size+3 padded"]
    step: Float[np.ndarray, "padded"]
    trial: Float[np.ndarray, "parameters"]
    squares: Float[np.ndarray, "markers"]
    weights: Float[np.ndarray, "markers"]
    errors: Float[np.ndarray, "markers 3"]
    weighted: Float[np.ndarray, "markers 3 3"]
    """The whitening, times the root of the weight."""


def room_for_descent(
    rig: Rig,
    nonzero_columns: Int[np.ndarray, "markers most"],
    prior: Float[np.ndarray, "parameters"],
    max_steps: int,
    fixed: FixedSteps,
) -> Descent:
    jacobian, count = room_for_jacobian(rig), len(rig.template)
    size = jacobian.size
    solving = lane_zeros(size, size + 1), lane_zeros(size + 3, size + 1), lane_zeros(size), np.empty(len(prior))
    of_markers = np.empty(count), np.zeros(count), np.empty((count, 3)), np.empty((count, 3, 3))
    return Descent(rig, nonzero_columns, prior, max_steps, fixed, room_for_pose(rig), jacobian, *solving, *of_markers)


@subroutine
def descend(
    work: Descent,
    targets: Float[np.ndarray, "markers 3"],
    whitening: Float[np.ndarray, "markers 3 3"],
    found: int,
    parameters: Float[np.ndarray, "parameters"],
) -> None:
    """Improves the parameters in place, and leaves their pose in `work`. All but `found` markers have no whitening."""
    rig, prior, jacobian, system, trial = work.rig, work.prior, work.jacobian, work.system, work.trial
    count, size, adaptive = len(targets), jacobian.size, work.fixed.share == 0
    share, damping = (1.0, 1e-4) if adaptive else (work.fixed.share, 0.0)
    _measure(work, targets, whitening, parameters)
    for iteration in range(work.max_steps):
        variance = ranked(work.squares, count - found // 2 - 1) / _MEDIAN_SQUARE + 1e-12 if adaptive else 0.0
        cauchy = max(_CAUCHY_SIGMAS**2 * variance, (_FIRST_CAUCHY_M * 0.4**iteration) ** 2, 1e-4)
        loss = 0.0
        for marker in range(count):
            weight = work.weights[marker] = 1 / (1 + work.squares[marker] / cauchy) if adaptive else 1.0
            loss += weight * work.squares[marker]
            put_rows(work.weighted[marker], matrix(whitening[marker]) * math.sqrt(weight))
        whitened_jacobian(rig, work.posed, work.weighted, jacobian)
        system[:] = 0
        for marker in range(count):
            rows = jacobian.rows[marker]
            # With the errors as a last column, the same product gives the gradient.
            put(rows[:, size], vector(work.errors[marker]) * math.sqrt(work.weights[marker]))
            add_products(system, rows, rows, entries(work.nonzero_columns[marker]))
        for i, column in enumerate(jacobian.columns):
            if column >= 0:
                system[column, column] += variance * prior[i] + work.fixed.damping
                system[column, size] -= variance * prior[i] * parameters[i]

        while True:
            solve_damped(system, damping, work.eliminated, work.step)
            gain = loss
            for i, column in enumerate(jacobian.columns):
                trial[i] = parameters[i] + (share * work.step[column] if column >= 0 else 0.0)
                gain += variance * prior[i] * (parameters[i] - trial[i]) * (parameters[i] + trial[i])
            gain -= _measure(work, targets, whitening, trial)
            if gain >= 0 or not adaptive:
                break
            damping *= 10
            if damping >= 1e4:
                pose_into(rig, parameters, work.posed)
                return
        for i in range(len(trial)):
            parameters[i] = trial[i]
        damping = max(damping / 10, 1e-6) if adaptive else 0.0
        moved, sigma = math.sqrt(abs(gain) / found), math.sqrt(variance)
        if moved < max(min(_SETTLED_M, sigma), 0.25 * sigma) and iteration >= 2:
            return


@subroutine
def _measure(
    work: Descent,
    targets: Float[np.ndarray, "markers 3"],
    whitening: Float[np.ndarray, "markers 3 3"],
    parameters: Float[np.ndarray, "parameters"],
) -> float:
    """Poses the rig and finds its errors. Returns their weighted sum of squares."""
    pose_into(work.rig, parameters, work.posed)
    loss = 0.0
    for marker in range(len(targets)):
        error = matrix(whitening[marker]) @ (vector(targets[marker]) - vector(work.posed.markers[marker]))
        put(work.errors[marker], error)
        work.squares[marker] = dot(error, error)
        loss += work.weights[marker] * work.squares[marker]
    return loss


@subroutine
def ranked(values: Float[np.ndarray, "values"], rank: int) -> float:
    """`sorted(values)[rank]`. Counting is quicker than a selection at this size, and far quicker to compile."""
    low, high = -np.inf, np.inf
    for candidate in values:
        if low < candidate < high:
            below = 0
            for other in range(len(values)):
                below += values[other] <= candidate
            low, high = (low, candidate) if below > rank else (candidate, high)
    return high
