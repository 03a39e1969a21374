import re

import pandas as pd
import pytest

from etch_core.networks.paper.design import PaperDesign
from etch_core.networks.weights import load_network
from etch_core.scans.writing import ply_bytes
from etch_core.store.evaluations import all_evaluations
from etch_core.store.tables import read_table
from etch_core.store.versions import models
from etch_flows.cluster import local_cluster
from etch_flows.resources import Resources
from tests.etch_core.datasets.toy_source import build_dataset, padded_person, ref

STUDY = """
[[variants]]
name = "ETCH"
training = { recipe = "paper", size = "small", epochs = 240 }

[[variants]]
name = "ETCH + Chamfer"
training = { recipe = "paper", size = "small", epochs = 240 }
evaluation = { chamfer = true }

[[variants]]
name = "shipped"
model = "shipped"
"""


def test_a_study_trains_once_compares_and_leaves_a_model_that_fits_scans(etch, store, tmp_path):
    frames = {ref("ann", split="train"): padded_person(), ref("bo"): padded_person(0.012)}
    build_dataset(store, frames, points=1250)
    (tmp_path / "study.toml").write_text(STUDY)

    output = etch("study", tmp_path / "study.toml", "data")

    [model], trials = models(store).all(), pd.read_csv(output.split("Each trial: ")[1].strip())
    plain, refined, shipped = all_evaluations(store)
    assert (model.network, model.samples) == ("paper, small size", 240)
    assert list(trials["evaluation"]) == [plain.id, refined.id, shipped.id]
    assert re.search(
        rf"\| ETCH \+ Chamfer \| ETCH \| 1 \| 1 \| 0 \| {refined.scores['all'].means['v2v_cm']:.2f} ", output
    )
    assert [(run.protocol.solver, run.protocol.chamfer) for run in (plain, refined, shipped)] == [
        ("paper", False), ("paper", True), ("robust", False),
    ]  # fmt: skip
    assert "The network is not the published one: paper, small size." in plain.deviations
    assert "The model was trained on 100% of train, and the paper's on all of train and dev." in plain.deviations
    assert "The model was not trained for 30 epochs, as the paper's was." in plain.deviations
    assert plain.work[0] == refined.work[0]
    assert trials["v2v_cm"][0] != trials["v2v_cm"][1]

    assert etch("study", tmp_path / "study.toml", "data") == output
    assert len(models(store).all()) == 1

    (tmp_path / "bo.ply").write_bytes(ply_bytes(padded_person().scan))
    etch("fit", tmp_path / "bo.ply", "--model", model.name, "--units", "m", "--out", tmp_path / "fits")
    [fit] = pd.read_parquet(tmp_path / "fits" / "fits.parquet").itertuples()
    assert fit.status == "uncertain"
    assert fit.expected_error_cm > 2


def test_the_train_command_takes_the_recipe_its_size_and_epochs(etch, store):
    build_dataset(store, {ref("ann", split="train"): padded_person()}, points=256)

    etch("train", "data", "--name", "etch", "--recipe", "paper", "--size", "small", "--ablation", "A", "--epochs", 8)

    [model] = models(store).all()
    assert load_network(store.read_checked(model.weights)).design == PaperDesign("small", "A")
    assert read_table(store, model.curves)["samples"].to_pylist() == [4, 8]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[variants]]\nname = "a"', "either a training or a model"),
        ('[[variants]]\nname = "a"\ntraining = { epoch = 1 }', "variants.0.training.epoch: no such setting"),
        ('[[variants]]\nname = "a"\nmodel = "shipped"\nagainst = "b"', "which is no variant"),
        ('[[variants]]\nname = "a"\nmodel = "shipped"\n' * 2, "Two variants are named a"),
        ('[[variants]]\nname = "=a|b"\nmodel = "shipped"', "variants.0.name"),
        (None, "none of the shipped studies: ablations, main, one-percent, scaling, small"),
    ],
)
def test_a_faulty_study_is_explained(etch, tmp_path, text, message):
    if text:
        (tmp_path / "study.toml").write_text(text)

    assert message in etch("study", tmp_path / "study.toml", "data", fails=True)


def test_each_gpu_can_have_a_worker_of_its_own(monkeypatch):
    monkeypatch.setattr("etch_flows.cluster.count_gpus", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")

    def seen(dask_worker):
        import os

        return dask_worker.state.total_resources, os.environ["CUDA_VISIBLE_DEVICES"]

    with local_cluster(Resources(workers=1), worker_for_each_gpu=True) as cluster, cluster.get_client() as client:
        workers = client.run(seen).values()

    assert sorted(gpus for resources, gpus in workers if resources == {"GPU": 1}) == ["3", "5"]
