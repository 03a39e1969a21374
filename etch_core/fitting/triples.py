"""Vectors and 3x3 matrices that a kernel keeps in registers."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from numba.extending import overload

from etch_core.fitting.lanes import load, store, zero
from etch_core.jit import SUBROUTINE, subroutine


class Triple(NamedTuple):
    """A vector of numbers, sixteen vectors in lanes, or a matrix of rows. Only a matrix can be to the left of `@`."""

    x: Any
    y: Any
    z: Any

    def __add__(self, other: Any) -> "Triple":
        return Triple(self.x + other.x, self.y + other.y, self.z + other.z)

    def __sub__(self, other: Any) -> "Triple":
        return Triple(self.x - other.x, self.y - other.y, self.z - other.z)

    def __mul__(self, other: Any) -> "Triple":
        return Triple(self.x * other, self.y * other, self.z * other)

    def __matmul__(self, other: Any) -> "Triple":
        return Triple(dot(self.x, other), dot(self.y, other), dot(self.z, other))


def _teach_numba(operation: Callable[..., Any], method: Callable[..., Any]) -> None:
    def choose(self: Any, other: Any) -> Any:
        return method if getattr(self, "instance_class", None) is Triple else None

    overload(operation, jit_options=SUBROUTINE, strict=False)(choose)


for _name in ("add", "iadd", "sub", "mul", "matmul"):
    _teach_numba(getattr(operator, _name), getattr(Triple, f"__{_name.removeprefix('i')}__"))

ORIGIN = Triple(0.0, 0.0, 0.0)
ZEROS = Triple(ORIGIN, ORIGIN, ORIGIN)
IDENTITY = Triple(Triple(1.0, 0.0, 0.0), Triple(0.0, 1.0, 0.0), Triple(0.0, 0.0, 1.0))


@subroutine
def dot(a: Triple, b: Triple) -> Any:
    return b.x * a.x + b.y * a.y + b.z * a.z


@subroutine
def cross(a: Triple, b: Triple) -> Triple:
    return Triple(a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x)


@subroutine
def outer(a: Triple, b: Triple) -> Triple:
    return Triple(b * a.x, b * a.y, b * a.z)


@subroutine
def transposed(m: Triple) -> Triple:
    return Triple(Triple(m.x.x, m.y.x, m.z.x), Triple(m.x.y, m.y.y, m.z.y), Triple(m.x.z, m.y.z, m.z.z))


@subroutine
def vector(array: Float[np.ndarray, "3"]) -> Triple:
    return Triple(array[0], array[1], array[2])


@subroutine
def matrix(array: Float[np.ndarray, "3 3"]) -> Triple:
    return Triple(vector(array[0]), vector(array[1]), vector(array[2]))


@subroutine
def put(out: Float[np.ndarray, "3"], v: Triple) -> None:
    out[0], out[1], out[2] = v


@subroutine
def put_rows(out: Float[np.ndarray, "3 3"], m: Triple) -> None:
    out[0, 0], out[0, 1], out[0, 2] = m.x
    out[1, 0], out[1, 1], out[1, 2] = m.y
    out[2, 0], out[2, 1], out[2, 2] = m.z


@subroutine
def zero_lanes() -> Triple:
    return Triple(zero(), zero(), zero())


@subroutine
def lanes(rows: Float[np.ndarray, "3 padded"], first: int) -> Triple:
    return Triple(load(rows[0], first), load(rows[1], first), load(rows[2], first))


@subroutine
def put_lanes(rows: Float[np.ndarray, "3 padded"], first: int, v: Triple) -> None:
    for row in range(3):
        store(rows[row], first, v[row])
