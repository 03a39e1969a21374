import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from etch_core.errors import InputError
from etch_core.store.files import MARKER, Store


def test_one_of_many_writers_creates_a_file(any_store):
    with ThreadPoolExecutor(4) as pool:
        won = list(pool.map(lambda writer: any_store.create("a/file", bytes([writer]) * 1000), range(4)))

    assert won.count(True) == 1
    assert any_store.read("a/file") == bytes([won.index(True)]) * 1000
    assert any_store.list("a") == {"a/file": 1000}
    assert any_store.list("drafts") == {}


def test_a_listing_leaves_out_folders_whose_names_start_alike(any_store):
    any_store.create("datasets/a/1.json", b"1")
    any_store.create("datasets/ab/1.json", b"2")

    assert list(any_store.list("datasets/a")) == ["datasets/a/1.json"]


def test_a_damaged_or_missing_file_is_named(store):
    file = store.add("weights", b"good", ".bin")
    Path(store.locate(file.path)).write_bytes(b"evil")
    with pytest.raises(InputError, match=f"{file.path} is damaged"):
        store.read_checked(file)

    store.remove(file.path)
    with pytest.raises(InputError, match=f"{file.path} is missing"):
        store.read_checked(file)


@pytest.mark.parametrize("path", ["../outside", "/etc/outside", "a/../../outside", "a\\..\\b", "a/*", "a\n", ""])
def test_no_path_leaves_the_store(store, path):
    with pytest.raises(InputError, match="not a path inside"):
        store.create(path, b"")


def test_a_newer_format_is_refused(store):
    Path(store.locate(MARKER)).write_text(json.dumps({"format": 2, "created": {"a new": "meaning"}}))

    with pytest.raises(InputError, match=r"has format 2.*Upgrade"):
        Store.open(store.url)


def test_reading_creates_no_store(tmp_path):
    with pytest.raises(InputError, match="no store at"):
        Store.open(str(tmp_path / "typo"))

    assert not (tmp_path / "typo").exists()


def test_a_store_may_have_any_folder_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = Store.open("../" + tmp_path.name + "/my [new] störe::1/", create=True)
    store.create("a/file", b"data")

    assert store.list("a") == {"a/file": 4}
    assert (tmp_path / "my [new] störe::1/a/file").read_bytes() == b"data"


def test_credentials_in_a_url_are_refused_and_not_repeated():
    with pytest.raises(InputError, match="must not hold credentials") as refusal:
        Store.open("s3://key:hidden@bucket/store")

    assert "hidden" not in str(refusal.value)
