import tempfile
from pathlib import Path

import numpy as np
import pytest

from etch_core.scans.writing import ply_bytes
from tests.etch_core.datasets.mock_trees import write_folder
from tests.etch_core.datasets.toy_source import shifted


@pytest.fixture
def dry_run(etch, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    command = ("preprocess", "folder", tmp_path / "scans", "--bodies", tmp_path / "bodies", "--name", "own")
    return lambda *options, **expected: etch(*command, "--dry-run", *options, **expected)


def test_a_dry_run_tells_the_cost_and_pictures_each_subject(dry_run, tmp_path):
    write_folder(tmp_path, {("ann", "walk"): [1, 2], ("bob", "walk"): [1]})
    (tmp_path / "takes.csv").write_text("subject,sequence,split\nann,walk,train\nbob,walk,val\nbob,run,val\n")

    output = dry_run("--table", tmp_path / "takes.csv")

    assert "Found 3 frames (2 train, 1 val) in 2 takes of 2 subjects" in output
    assert "bob/run (val)" in output
    assert "To do: 3 frames" in output
    assert len(list(Path(output.split()[-1]).glob("*.png"))) == 2
    assert not (tmp_path / "store").exists()


def test_a_dry_run_stops_on_a_body_beside_its_scan(dry_run, tmp_path):
    name, frame = write_folder(tmp_path, {("ann", "walk"): [1], ("bob", "walk"): [1]}).popitem()
    (tmp_path / f"bodies/{name}.ply").write_bytes(ply_bytes(shifted(frame, np.array([0.1, 0.1, 0.1])).body.mesh))

    error = dry_run(fails=True)

    assert f"{name}.ply: misaligned" in error
    assert Path(error.split()[-1]).read_bytes().startswith(b"\x89PNG")
