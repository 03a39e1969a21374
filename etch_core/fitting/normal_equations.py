"""Least squares in single precision, which only bends a step a little: the errors that steer the next one are exact.

A system is the upper triangle of the normal matrix, with the gradient as one more column.
"""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float

from etch_core.fitting.lanes import LANES, load, store
from etch_core.fitting.triples import dot, lanes, vector
from etch_core.jit import subroutine

System = Float[np.ndarray, "size padded"]


@subroutine
def add_products(
    system: System, left: Float[np.ndarray, "3 padded"], right: Float[np.ndarray, "3 padded"], rows: Iterable[int]
) -> None:
    """Adds `left.T @ right` to these rows, which rise."""
    for first in range(0, len(system) + 1, LANES):
        factors = lanes(right, first)
        for row in rows:
            if row >= first + LANES:
                break
            store(system[row], first, load(system[row], first) + dot(vector(left[:, row]), factors))


@subroutine
def solve_damped(
    system: System, damping: float, work: Float[np.ndarray, "size+3 padded"], step: Float[np.ndarray, "size"]
) -> None:
    """Gaussian elimination, three pivots at a time, with the diagonal larger by the share `damping`."""
    size = len(system)
    upper, scaled = work[:size], work[size:]
    for row in range(size):
        for first in range(0, size + 1, LANES):
            store(upper[row], first, load(system[row], first))
        upper[row, row] += damping * system[row, row]
    for top in range(0, size, 3):
        end = min(top + 3, size)
        for pivot in range(top, end):
            # A smaller pivot is all rounding, and could have either sign.
            step[pivot] = 1 / max(upper[pivot, pivot], 1e-7 * system[pivot, pivot] + 1e-12)
            for first in range(top // LANES * LANES, size + 1, LANES):
                factors = -step[pivot] * load(upper[pivot], first)
                store(scaled[pivot - top], first, factors)
                for row in range(pivot + 1, end):
                    store(upper[row], first, load(upper[row], first) + upper[pivot, row] * factors)
        add_products(upper, upper[top:end], scaled, range(end, size))
    for column in range(size - 1, -1, -1):
        found = step[column] = step[column] * upper[column, size]
        for row in range(column):
            upper[row, size] -= found * upper[row, column]
