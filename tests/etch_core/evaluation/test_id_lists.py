import pickle

import pytest

from etch_core.errors import InputError
from etch_core.evaluation.id_lists import read_id_list

FRAMES = ["ann/walk/0", "ann/walk/1", "bob, senior/run/0"]


def read(tmp_path, data, name="hard.txt"):
    (tmp_path / name).write_bytes(data)
    return read_id_list(str(tmp_path / name), FRAMES)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("hard.txt", b"ann/walk/0\nbob, senior/run/0"),
        ("hard.txt", b'\xef\xbb\xbfFrame_ID\r\n\r\n ANN/walk/0 \r\n"bob, senior/run/0"\r\n'),
        ("hard.csv", b"why;id\nskirt;ann/walk/0\n;\ncoat;bob, senior/run/0\n"),
        ("hard.csv", b'id,why\nann/walk/0,skirt\n"bob, senior/run/0",coat\n'),
        ("hard.pkl", pickle.dumps([FRAMES[0], FRAMES[2]])),
    ],
)
def test_a_list_is_read_as_people_save_it(tmp_path, name, data):
    listed = read(tmp_path, data, name)

    assert (listed.name, listed.frame_ids, listed.unknown) == ("hard", {FRAMES[0], FRAMES[2]}, ())


def test_lines_that_name_no_frame_are_reported(tmp_path):
    assert read(tmp_path, b"ann/walk/0\nann/wakl/1").unknown == ("ann/wakl/1",)
    with pytest.raises(InputError, match=r"hard\.txt names none.*such as ann/walk/0"):
        read(tmp_path, b"ann/wakl/1")
    with pytest.raises(InputError, match="not UTF-8"):
        read(tmp_path, "ann/walk/0".encode("utf-16"))


def test_an_id_with_a_space_is_not_two_ids(tmp_path):
    (tmp_path / "hard.txt").write_text("ann 2\n")

    assert read_id_list(str(tmp_path / "hard.txt"), ["ann", "ann 2", "2"]).frame_ids == {"ann 2"}
