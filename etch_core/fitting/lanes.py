"""Sixteen single-precision numbers that a kernel adds, subtracts and multiplies as one, also with a plain number.

The solver's rows are too short for LLVM to vectorise by itself. It splits these into whatever registers a CPU has.
"""

import math
import operator
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16


def lane_zeros(*shape: int) -> Float[np.ndarray, "*padded"]:
    """The last axis is padded to whole lanes, and each of those is one cache line."""
    shape = (*shape[:-1], math.ceil(shape[-1] / LANES) * LANES)
    memory = np.zeros(math.prod(shape) + LANES, np.float32)
    return np.ndarray(shape, np.float32, memory, -memory.ctypes.data % (4 * LANES))


def in_lanes(values: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*padded"]:
    out = lane_zeros(*values.shape)
    out[..., : values.shape[-1]] = values
    return out


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_TYPE, _VECTOR = _LanesType("lanes"), ir.VectorType(ir.FloatType(), LANES)
register_model(_LanesType)(partial(models.PrimitiveModel, be_type=_VECTOR))


def _arithmetic(instruction: str, context: Any, builder: Any, signature: Any, operands: Any) -> Any:
    def repeated(number: Any, kind: Any) -> Any:
        single = context.cast(builder, number, kind, types.float32)
        first = builder.insert_element(_VECTOR(None), single, cgutils.int32_t(0))
        return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, LANES)(None))

    pairs = zip(operands, signature.args, strict=True)
    return getattr(builder, instruction)(*(value if kind == _TYPE else repeated(value, kind) for value, kind in pairs))


# Lanes with lanes, and lanes with a number, give lanes.
for _operation in (operator.add, operator.sub, operator.mul):
    type_callable(_operation)(
        lambda _: lambda a, b: _TYPE if {type(a), type(b)} - {types.Float} == {_LanesType} else None
    )
    for _kinds in ((_LanesType, _LanesType), (types.Float, _LanesType), (_LanesType, types.Float)):
        lower_builtin(_operation, *_kinds)(partial(_arithmetic, f"f{_operation.__name__}"))


def _access(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind, (row, first, *stored) = signature.args[0], arguments
    assert (kind.dtype, kind.ndim, kind.layout) == (types.float32, 1, "C")
    data = context.make_array(kind)(context, builder, row).data
    address = builder.bitcast(builder.gep(data, [first]), _VECTOR.as_pointer())
    if not stored:
        return builder.load(address, align=4)
    builder.store(*stored, address, align=4)
    return context.get_dummy_value()


def _total(_: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _VECTOR])
    reduce = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{LANES}f32")
    return builder.call(reduce, [ir.FloatType()(0), *arguments], fastmath=("reassoc", "nsz"))


# Only kernels can call these. `first` is where in the row the lanes start.
load = intrinsic(lambda _, row, first: (_TYPE(row, types.intp), _access))
store = intrinsic(lambda _, row, first, lanes: (types.void(row, types.intp, _TYPE), _access))
total = intrinsic(lambda _, lanes: (types.float32(_TYPE), _total))
zero = intrinsic(lambda _: (_TYPE(), lambda *_: _VECTOR(None)))
