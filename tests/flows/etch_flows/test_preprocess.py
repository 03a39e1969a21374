import shutil

import pandas as pd
import pytest

from etch_core.store.files import Store
from etch_core.store.versions import datasets
from tests.etch_core.datasets.mock_trees import write_folder

TAKES = {("ann", "walk"): [1, 2], ("bob", "walk"): [1]}


@pytest.fixture(params=["disk", "s3"])
def store_url(request, tmp_path):
    return request.getfixturevalue("s3_url") if request.param == "s3" else str(tmp_path / "store")


def test_a_dataset_follows_its_source(etch, tmp_path, monkeypatch, store_url):
    monkeypatch.setenv("ETCH_STORE", store_url)
    monkeypatch.chdir(tmp_path)  # The workers are elsewhere, and must still find relative paths.
    command = ("preprocess", "folder", "scans", "--bodies", "bodies", "--name", "own", "--points", 300)
    write_folder(tmp_path, TAKES)
    assert "own@1 is new: 3 frames" in etch(*command)
    assert "own@1 is unchanged" in etch(*command)

    write_folder(tmp_path, {("ann", "run"): [1]})
    shutil.rmtree(tmp_path / "scans/bob")
    assert "Frames computed in this run: 1; own@1 had 3" in etch(*command)
    etch("export", "own", "own.parquet")
    assert list(pd.read_parquet("own.parquet").sequence) == ["run", "walk", "walk"]

    shutil.rmtree(tmp_path / "scans/ann")
    assert "mounted" in etch(*command, fails=True)
    assert datasets(Store.open(store_url)).index() == {"own": [1, 2]}
    assert Store.open(store_url).list("leases") == {}


def test_bad_frames_fail_the_run_or_are_set_aside(etch, tmp_path):
    write_folder(tmp_path, TAKES, truth=())
    (tmp_path / "scans/ann/walk/frame_0002.ply").write_bytes(b"ply\n")
    command = ("preprocess", "folder", tmp_path / "scans", "--name", "own")

    assert "1 of 3 frames" in etch(*command, fails=True)

    output = etch(*command, "--max-bad-share", 0.5)
    assert "2 without a true body, 1 set aside" in output
    assert "ann/walk/frame_0002: " in output


def test_one_frame_can_be_chosen_by_its_names(etch, tmp_path):
    write_folder(tmp_path, TAKES, truth=())
    names = ("--subject", "ann", "--sequence", "walk", "--frame", "frame_0002")

    etch("preprocess", "folder", tmp_path / "scans", "--name", "one", *names)

    etch("export", "one", tmp_path / "one.parquet")
    assert list(pd.read_parquet(tmp_path / "one.parquet").frame_id) == ["ann/walk/frame_0002"]


def test_an_error_in_a_task_is_one_line(etch, tmp_path):
    write_folder(tmp_path, {("ann", "walk"): [1]}, truth=())
    etch("preprocess", "folder", tmp_path / "scans", "--name", "own")
    [shard] = (tmp_path / "store/shards").iterdir()
    shard.write_bytes(b"cut off")

    error = etch("preprocess", "folder", tmp_path / "scans", "--name", "again", fails=True)

    assert error == f"etch: {shard} is damaged. Delete it and preprocess again."
