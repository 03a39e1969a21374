"""The one way that pickles are read: as data, calling nothing that they name.

Loading only records each call that the file asks for. Arrays are then built from the records' bytes, so neither chumpy
nor the unpickling hooks of numpy and scipy, which trust their input, are ever reached.
"""

import io
import math
import pickle
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse

from etch_core.errors import InputError

# A joint regressor has under a million entries.
MAX_SPARSE_ENTRIES = 50_000_000

_Builder = Callable[[Any, Any], object]


def load_pickle(data: bytes, name: str) -> object:
    """Containers, numbers, text and numpy arrays. Chumpy and sparse objects come back as dense arrays."""
    try:
        # Python 2 stored the bytes of arrays as text, which only latin1 maps back one to one.
        return _build(_Recorder(io.BytesIO(data), encoding="latin1").load(), {})
    except _UnlistedGlobalError as error:
        raise InputError(
            f"{name} asks for {error}, which is refused because it could run code. "
            "Use the file as it was published, or save its contents as plain numpy arrays."
        ) from None
    except Exception as error:  # Damaged bytes can raise almost anything.
        raise InputError(f"{name} is cut off or is not a pickle of arrays ({error}). Copy it again.") from error


class _UnlistedGlobalError(Exception):
    pass


class _Call:
    builder: ClassVar[_Builder]
    arguments: tuple[object, ...]
    state: object = None

    def __new__(cls, *arguments: object) -> Self:
        call = super().__new__(cls)
        call.arguments = arguments
        return call

    def __setstate__(self, state: object) -> None:
        self.state = state


class _Recorder(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        full_name = f"{module}.{name}"
        if full_name == "collections.OrderedDict":
            return dict
        if full_name not in _BUILDERS:
            raise _UnlistedGlobalError(full_name)
        # A new class each time, since a pickle can set attributes on whatever it is given.
        return type(name, (_Call,), {"builder": _BUILDERS[full_name]})


def _build(value: object, built: dict[int, object]) -> object:
    """`built` keeps the work linear when a pickle refers to one object many times."""
    if not isinstance(value, _Call | dict | list | tuple):
        return value
    if id(value) not in built:
        if isinstance(value, _Call):
            built[id(value)] = type(value).builder(_build(value.arguments, built), _build(value.state, built))
        elif isinstance(value, dict):
            built[id(value)] = {_build(key, built): _build(item, built) for key, item in value.items()}
        else:
            built[id(value)] = type(value)(_build(item, built) for item in value)
    return built[id(value)]


def _dtype(arguments: Any, state: Any) -> np.dtype:
    code, byte_order = arguments[0], state[1]
    if code[0] not in "biufcSUO":
        raise ValueError(f"it holds an array of type {code}")
    return np.dtype(object) if code[0] == "O" else np.dtype(byte_order + code)


def _values(raw: Any, dtype: np.dtype) -> np.ndarray:
    return np.frombuffer(bytearray(raw, "latin1") if isinstance(raw, str) else bytearray(memoryview(raw)), dtype)


def _array(_: Any, state: Any) -> np.ndarray:
    *_, shape, dtype, is_fortran, raw = state
    if dtype.hasobject:
        return np.fromiter(raw, object).reshape(shape)
    return _values(raw, dtype).reshape(shape, order="F" if is_fortran else "C")


def _array_from_buffer(arguments: Any, _: Any) -> np.ndarray:
    raw, dtype, shape, order, *axes = arguments
    return (
        _values(raw, dtype).reshape(shape, order="F" if order == "F" else "C").transpose(*axes or [range(len(shape))])
    )


def _chumpy_selection(_: Any, state: Any) -> np.ndarray:
    values: np.ndarray = np.ravel(state["a"])[state["idxs"]]
    return values.reshape(state.get("preferred_shape") or values.shape)


def _sparse_builder(layout: str) -> _Builder:
    def dense(_: Any, state: Any) -> np.ndarray:
        shape = state.get("_shape") or state["shape"]
        if math.prod(shape) > MAX_SPARSE_ENTRIES:
            raise ValueError(f"it holds a sparse matrix of shape {shape}, over {MAX_SPARSE_ENTRIES:,} entries")
        if layout == "coo":
            matrix = scipy.sparse.coo_array((state["data"], state.get("coords") or (state["row"], state["col"])), shape)
        else:
            matrix = getattr(scipy.sparse, f"{layout}_array")((state["data"], state["indices"], state["indptr"]), shape)
            matrix.check_format(full_check=True)
        return np.asarray(matrix.toarray())

    return dense


def _only_named(*_: Any) -> None:
    raise ValueError("it calls a class that pickles only name")


_BUILDERS: dict[str, _Builder] = {
    "numpy.dtype": _dtype,
    "numpy.ndarray": _only_named,
    "trimesh.caching.TrackedArray": _only_named,
    "chumpy.ch.Ch": lambda _, state: np.asarray(state["x"]),
    "chumpy.reordering.Select": _chumpy_selection,
    "_codecs.encode": lambda arguments, _: arguments[0].encode("latin1"),
}
for _core in ("numpy.core", "numpy._core"):
    _BUILDERS[f"{_core}.multiarray._reconstruct"] = _array
    _BUILDERS[f"{_core}.multiarray.scalar"] = lambda arguments, _: _values(arguments[1], arguments[0])[0]
    _BUILDERS[f"{_core}.numeric._frombuffer"] = _array_from_buffer
for _builtins, _copyreg in (("__builtin__", "copy_reg"), ("builtins", "copyreg")):
    _BUILDERS[f"{_builtins}.object"] = _only_named
    _BUILDERS[f"{_builtins}.set"] = lambda arguments, _: set(*arguments)
    _BUILDERS[f"{_builtins}.bytes"] = lambda *_: b""  # Pickles call it for empty bytes alone.
    _BUILDERS[f"{_copyreg}._reconstructor"] = lambda arguments, state: arguments[0].builder((), state)
for _layout in ("csc", "csr", "coo"):
    for _module in ("scipy.sparse", f"scipy.sparse.{_layout}", f"scipy.sparse._{_layout}"):
        for _kind in ("matrix", "array"):
            _BUILDERS[f"{_module}.{_layout}_{_kind}"] = _sparse_builder(_layout)
