import numpy as np
import pandas as pd
import pytest

from etch_core.errors import InputError
from etch_core.networks.weights import load_network
from etch_core.store.evaluations import all_evaluations
from etch_core.store.files import Store
from etch_core.store.models import load_weights, resolve_model
from etch_core.store.promotion import current_model
from etch_core.store.tables import read_table
from etch_core.store.versions import attempts, models
from etch_flows import refresh as refreshing
from etch_flows.alerts import KEPT, PROMOTED, REGRESSED
from tests.etch_core.datasets.toy_source import build_dataset, padded_person, record_model, ref, untrained_weights
from tests.etch_core.evaluation.made_up_runs import made_up_run, store_run

BRIEFLY = ("--minutes", 0.001)


def test_a_refresh_on_s3_does_only_what_is_new(etch, s3_url, monkeypatch):
    monkeypatch.setenv("ETCH_STORE", s3_url)
    store = Store.open(create=True)
    build_dataset(store, {ref(split="train"): padded_person()})
    record_model(store, "small", ["data"], weights=untrained_weights())

    def refresh(frames, *options):
        return etch("refresh", "synthetic", "--name", "people", "--frames", frames, *BRIEFLY, *options)

    first = refresh(5, "--from", "small")
    assert "people@1 is trained, and promoted" in first
    assert "people@1 on people@1: V2V" in first
    assert load_weights("people") != untrained_weights()

    again = refresh(5)
    assert "people@1 is unchanged" in again
    assert "Nothing new to train on" in again
    assert len(all_evaluations(store)) == 1
    assert [(bool(own.lease), own.error) for own in attempts(store).all()] == [(True, None), (False, None)] * 2

    assert "20.0% of the training frames are new; retraining waits for 50.0%" in refresh(9, "--retrain-share", 0.5)
    assert models(store).index("people") == {"people": [1]}

    grown = refresh(13)
    assert "people@2 is trained, but not promoted.\nAgainst people@1 on dev: Too little evidence" in grown
    assert "people@1 on people@3: V2V" in grown
    assert "Too little evidence" in etch("inspect", "people@2")
    assert models(store).resolve("people@2").ancestors == ("people@1", "small@1")

    assert "was trained on 2 of these sequences" in etch(
        "evaluate", "people", "--model", "people@2", "--split", "train", fails=True
    )
    assert "Removed 0 files" in etch("gc")


def test_a_missing_gpu_is_noticed_before_any_work(etch, store):
    refusal = etch("refresh", "synthetic", "--name", "people", "--frames", 1, "--device", "cuda", fails=True)

    assert "no worker has one" in refusal
    assert store.list("shards") == {}
    assert "no worker has one" in attempts(store).latest("people").error


def test_training_from_scratch_on_weighted_datasets(etch, store):
    for name in ("one", "two"):
        build_dataset(store, {ref(name, split="train"): padded_person()}, name, points=2500)

    etch("train", "one:3", "two@1", "--name", "mixed", *BRIEFLY)

    model = models(store).resolve("mixed")
    assert [(data.dataset, data.weight) for data in model.data] == [("one@1", 3), ("two@1", 1)]
    assert model.ancestors == ()
    assert load_network(store.read_checked(model.weights)).error_gain != 1
    assert "no model 'missing'" in etch("train", "one", "--name", "b", "--from", "missing", fails=True)
    assert pd.notna(read_table(store, model.curves)["loss"].to_pylist()).all()


def test_candidates_are_judged_against_the_current_model_and_announced(store, monkeypatch):
    v2v_cm, events = {"shipped": 2.0, "m@1": 6.0, "m@2": 3.0, "m@3": 1.5}, []
    dataset = build_dataset(store, {ref(split, split=split): padded_person() for split in ("train", "dev")})

    def evaluate(_, model, settings, resources):
        assert settings.split == ("dev",)
        noise = np.random.default_rng(len(events)).normal(0, 0.05, 200)
        return store_run(store, made_up_run(v2v_cm[model] + noise, model=model))

    def judge():
        events.append([])
        candidate = record_model(store, "m", ["data"], weights=bytes(len(events)))
        refreshing._judge(store, candidate, dataset, None)
        return events[-1], current_model(store, "m")

    monkeypatch.setattr(refreshing, "evaluate", evaluate)
    monkeypatch.setattr(refreshing, "announce", lambda event, _: events[-1].append(event))

    assert judge() == ([KEPT, REGRESSED], "shipped")
    with pytest.raises(InputError, match="No version of m is promoted"):
        resolve_model(store, "m")
    assert judge() == ([KEPT, REGRESSED], "shipped")
    assert judge() == ([PROMOTED], "m@3")
