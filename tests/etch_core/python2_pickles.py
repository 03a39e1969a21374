"""Writes pickles as Python 2 did, with the names that chumpy, numpy and scipy had then."""

import io
import pickle
import struct
from dataclasses import dataclass

import numpy as np
import scipy.sparse


@dataclass
class Instance:
    """An object of a class that need not be installed."""

    class_name: str
    state: dict


@dataclass
class _Global:
    name: str


def chumpy_array(array):
    return Instance("chumpy.ch.Ch", {"x": array, "_dirty_vars": {"x"}, "_itr": None, "_depends_on_deps": {}})


def chumpy_selection(array):
    """`array` as a slice of a larger chumpy array."""
    padded = np.concatenate([array, np.ones_like(array[..., :1])], axis=-1)
    indices = np.arange(padded.size).reshape(padded.shape)[..., :-1].ravel()
    state = {"a": chumpy_array(padded), "idxs": indices, "preferred_shape": array.shape, "_dirty_vars": set()}
    return Instance("chumpy.reordering.Select", state)


def old_sparse_matrix(array):
    matrix = scipy.sparse.csc_matrix(array)
    state = {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr, "_shape": matrix.shape}
    return Instance("scipy.sparse.csc.csc_matrix", state | {"format": "csc", "maxprint": 50})


def python2_pickle(value):
    file = io.BytesIO()
    _Python2Pickler(file, protocol=2).dump(value)
    return file.getvalue()


class _Python2Pickler(pickle._Pickler):
    def save(self, value, save_persistent_id=True):
        if isinstance(value, str | bytes):
            raw = value.encode("latin1") if isinstance(value, str) else value
            self.write(pickle.BINSTRING + struct.pack("<i", len(raw)) + raw)
        elif isinstance(value, _Global):
            self.write(pickle.GLOBAL + "{}\n{}\n".format(*value.name.rsplit(".", 1)).encode())
        elif isinstance(value, Instance):
            self._save_object(value.class_name, (), pickle.NEWOBJ, value.state)
        elif isinstance(value, np.ndarray):
            _, arguments, state = value.__reduce__()
            self._save_object("numpy.core.multiarray._reconstruct", arguments, pickle.REDUCE, state)
        else:
            super().save(value, save_persistent_id)

    def _save_object(self, name, arguments, opcode, state):
        self.save(_Global(name))
        self.save(arguments)
        self.write(opcode)
        self.save(state)
        self.write(pickle.BUILD)
