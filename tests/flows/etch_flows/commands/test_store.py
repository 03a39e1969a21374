import json

from etch_core.store.evaluations import commit_evaluation
from tests.etch_core.datasets.toy_source import build_dataset, padded_person, record_model, ref
from tests.etch_core.evaluation.oracle import evaluate


def test_list_inspect_and_promote(etch, store):
    frames = {ref("[red]ann", split="train"): padded_person(), ref("bob"): padded_person(0.02), ref("cy"): "[/cut] off"}
    build_dataset(store, frames)
    for weights in (b"first", b"second"):
        record_model(store, "data", ["data"], weights=weights)
    evaluation = commit_evaluation(store, evaluate(store)[0])

    assert etch("promote", "data@2") == "data now means data@2.\n"

    lines = etch("list").splitlines()
    assert [line.split()[1] for line in lines if "promoted" in line] == ["data@2", "other@1"]
    assert "other@1 on data@1: V2V 0.0" in lines[-1]
    facts = etch("inspect", "data")
    assert "cy/walk/0: [/cut] off" in facts
    assert "1 sequences of [red]ann" in facts
    assert json.loads(etch("inspect", "data@2", "--json"))["data"] == [{"dataset": "data@1", "weight": 1}]
    assert evaluation.report_path in etch("inspect", lines[-1].split()[1])
    assert "`etch list` shows" in etch("inspect", "nothing", fails=True)


def test_an_export_overwrites_nothing_but_a_parquet_file(etch, store, tmp_path):
    build_dataset(store, {ref(): None})
    (scan := tmp_path / "scan.ply").write_text("mine")

    assert "must end in .parquet" in etch("export", "data", scan, fails=True)
    assert scan.read_text() == "mine"
