import pickle
import sys
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import trimesh

from etch_core.errors import InputError
from etch_core.unpickling import load_pickle
from tests.etch_core.python2_pickles import (
    Instance,
    chumpy_array,
    chumpy_selection,
    old_sparse_matrix,
    python2_pickle,
)

VALUES = np.random.default_rng(0).normal(size=(4, 3, 5))
MATRIX = np.maximum(VALUES[:, 0], 0)
PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(
    "array",
    [
        VALUES,
        np.asfortranarray(VALUES),
        VALUES.transpose(1, 2, 0),
        VALUES[::2, 1],
        VALUES.astype(">f2"),
        VALUES > 0,
        np.arange(6, dtype=np.uint32),
        np.zeros((0, 3)),
        np.array(2.5),
        np.array(["00011", "Größe"]),
        np.asfortranarray(np.array([[None, "a"], [1, 2.5]], object)),
        trimesh.caching.tracked_array(VALUES),
    ],
)
def test_arrays_come_back_equal_and_writable(array, protocol):
    loaded = load_pickle(pickle.dumps(array, protocol), "a.pkl")

    np.testing.assert_array_equal(loaded, np.asarray(array), strict=True)
    assert type(loaded) is np.ndarray
    assert loaded.flags.writeable


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_plain_values_come_back_equal(protocol):
    value = OrderedDict(
        frames=["00011", np.str_("00012")], offset=None, size=(np.float32(1.5), 2), tags={"a"}, raw=[b"\xff", b""]
    )

    assert load_pickle(pickle.dumps(value, protocol), "a.pkl") == value


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("kind", ["csc_matrix", "csr_matrix", "coo_matrix", "csr_array"])
def test_sparse_matrices_come_back_dense(kind, protocol):
    data = pickle.dumps(getattr(scipy.sparse, kind)(MATRIX), protocol)

    np.testing.assert_array_equal(load_pickle(data, "a.pkl"), MATRIX, strict=True)


def test_python2_bytes_above_127_keep_their_values():
    data = python2_pickle({"values": VALUES})
    with pytest.raises(UnicodeDecodeError):
        pickle.loads(data)

    np.testing.assert_array_equal(load_pickle(data, "a.pkl")["values"], VALUES)


def test_chumpy_and_old_sparse_objects_load_without_chumpy():
    data = python2_pickle([chumpy_array(VALUES), chumpy_selection(VALUES), old_sparse_matrix(MATRIX)])

    for loaded, expected in zip(load_pickle(data, "a.pkl"), [VALUES, VALUES, MATRIX], strict=True):
        np.testing.assert_array_equal(loaded, expected, strict=True)
    assert "chumpy" not in sys.modules


def test_an_unlisted_class_is_refused_by_name():
    with pytest.raises(InputError, match=r"model\.pkl asks for chumpy\.ch_ops\.add"):
        load_pickle(python2_pickle(Instance("chumpy.ch_ops.add", {})), "model.pkl")


def test_a_function_that_the_file_names_is_not_called(tmp_path):
    class TouchesFile:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    with pytest.raises(InputError, match="pathlib"):
        load_pickle(pickle.dumps(TouchesFile()), "a.pkl")
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_file_cut_anywhere_is_an_input_error(protocol):
    data = pickle.dumps({"values": VALUES[0], "matrix": scipy.sparse.csc_matrix(MATRIX)}, protocol)

    for length in range(len(data)):
        with pytest.raises(InputError, match=r"cut\.pkl is cut off"):
            load_pickle(data[:length], "cut.pkl")


@pytest.mark.parametrize("change", [{"indices": np.full(np.count_nonzero(MATRIX), 99)}, {"_shape": (10**9, 5)}])
def test_a_damaged_sparse_matrix_is_an_input_error(change):
    matrix = old_sparse_matrix(MATRIX)
    matrix.state |= change

    with pytest.raises(InputError, match=r"a\.pkl"):
        load_pickle(python2_pickle(matrix), "a.pkl")


def test_shared_objects_stay_shared():
    value = [VALUES]
    for _ in range(60):
        value = [value, value]

    loaded = load_pickle(pickle.dumps(value), "a.pkl")

    assert loaded[0] is loaded[1]
