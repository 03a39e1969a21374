import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from etch_core.body.model import open_body
from etch_core.store.evaluations import all_evaluations
from etch_core.store.files import Store
from etch_core.store.versions import datasets
from etch_flows.server import flow
from etch_tasks.orchestrator import get_client
from tests.etch_core.body.mock_models import write_files
from tests.etch_core.datasets.mock_trees import mesh_bytes, write_cape, write_dress4d, write_etch_layout, write_smpl


@pytest.fixture(scope="module")
def smpl(tmp_path_factory):
    return write_smpl(tmp_path_factory.mktemp("smpl"), ("female",))


def printed_path(output, title):
    return Path(next(line for line in output.splitlines() if line.startswith(title)).removeprefix(title))


def test_one_command_goes_from_a_cape_download_to_metrics(etch, tmp_path, smpl):
    write_cape(tmp_path / "cape", {("00159", "shortlong_tilt"): [3]}, layout="zips")

    output = etch("refresh", "cape", tmp_path / "cape", "--name", "cape", "--body-model", smpl)

    [frame] = pd.read_parquet(printed_path(output, "Metrics: ")).itertuples()
    assert f"shipped on cape@1: V2V {frame.v2v_cm:.3f} cm, MPJPE {frame.mpjpe_cm:.3f} cm" in output
    assert "Pretraining" in output
    assert (frame.status, frame.gender, len(frame.pose)) == ("scored", "female", 72)
    assert "every 20th of val" in printed_path(output, "Report: ").read_text()


def test_predictions_are_scored_and_the_records_name_their_prefect_runs(etch, tmp_path, smpl):
    frames = write_dress4d(tmp_path / "dress", {("00123", "Inner_Take3"): [1]})
    etch("preprocess", "4d-dress", tmp_path / "dress", "--name", "dress", "--body-model", smpl)
    [(name, mesh)] = [(name, frame.body.mesh) for name, frame in frames.items()]
    moved = mesh_bytes(replace(mesh, vertices=mesh.vertices + np.array([0, 0.01, 0])), "ply")
    write_files(tmp_path, {f"rival/{name}.ply": moved, "hard.txt": name.encode()})

    output = etch("evaluate", "dress", "--predictions", tmp_path / "rival", "--ids", tmp_path / "hard.txt")

    assert "rival on dress@1: V2V 1.000 cm, MPJPE 1.000 cm" in output
    [evaluation], dataset = all_evaluations(Store.open()), datasets(Store.open()).resolve("dress")
    assert evaluation.flow_run.id != dataset.flow_run.id
    assert evaluation.flow_run.url == f"http://127.0.0.1:4200/flow-runs/flow-run/{evaluation.flow_run.id}"
    summary = flow(_artifact_of)(evaluation.flow_run.id)
    for row in ("| hard | 1 | 0 | 0 | 1.000 |", "| ETCH (published, for the whole split) | - | - | - | 1.939 |"):
        assert row in summary


def _artifact_of(flow_run_id):
    artifacts = get_client(sync_client=True).read_artifacts()
    return next(artifact.data for artifact in artifacts if str(artifact.flow_run_id) == flow_run_id)


def test_a_missing_validation_take_is_named_and_the_split_marked_partial(etch, tmp_path, smpl):
    write_dress4d(tmp_path / "dress", {("00123", "Inner_Take3"): [1]})
    etch("preprocess", "4d-dress", tmp_path / "dress", "--name", "dress", "--body-model", smpl)
    shutil.rmtree(tmp_path / "dress")  # The store has all that evaluation needs, the body model included.

    output = etch("evaluate", "dress")

    assert "partial split" in output
    assert "00122/Inner_Take5 (val)" in output
    assert all_evaluations(Store.open())[0].partial_split


def test_a_body_model_of_another_topology_is_refused_for_a_dataset_and_never_gets_a_v2v(etch, tmp_path):
    write_etch_layout(tmp_path / "data", {("00123", "Inner_Take3"): [1]})
    other = write_files(tmp_path / "model", {"body.npz": open_body().to_npz()})
    command = ("preprocess", "etch", tmp_path / "data", "--name", "theirs")

    error = etch(*command, "--body-model", other, fails=True)
    assert "6890 vertices" in error
    assert f"{len(open_body().template)} vertices" in error
    assert not (tmp_path / "store/shards").exists()

    etch(*command)
    output = etch("evaluate", "theirs")
    [frame] = pd.read_parquet(printed_path(output, "Metrics: ")).itertuples()
    assert pd.isna(frame.v2v_cm)
    assert f"surface distance {frame.surface_distance_cm:.3f} cm" in output
