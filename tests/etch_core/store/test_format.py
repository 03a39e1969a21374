"""`format_1/` was written by the first release, less its body model, report and caches. Never write it anew."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from etch_core.dashboard.catalogue import Catalogue
from etch_core.evaluation.comparison import compare_runs
from etch_core.mesh import faces_hash, lengths
from etch_core.store.bodies import load_faces
from etch_core.store.evaluations import all_evaluations
from etch_core.store.files import Store
from etch_core.store.garbage import collect_garbage
from etch_core.store.models import load_weights, resolve_model
from etch_core.store.seen import seen_scans
from etch_core.store.tables import from_parquet
from etch_core.store.versions import datasets, decisions
from tests.etch_core.datasets.toy_source import rows_of


@pytest.fixture
def store(tmp_path):
    return Store.open(str(shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "store")))


def test_a_store_of_the_first_format_still_opens(store):
    assert collect_garbage(store) == {}

    dataset = datasets(store).resolve("data")
    labelled, unlabelled = rows_of(store, dataset)
    assert (labelled.frame_id, labelled.tags, labelled.points.shape) == ("ann/walk/0", ["studio"], (256, 3))
    assert np.median(lengths(labelled.truth.tightness)) == pytest.approx(0.01, abs=0.001)
    assert faces_hash(load_faces(store, labelled.truth.faces_hash)) == labelled.truth.faces_hash
    assert unlabelled.truth is None
    assert [problem.reason for problem in dataset.set_aside] == ["cut off"]

    model = resolve_model(store, "tuned")
    assert (load_weights("tuned", store.url), model.ancestors) == (b"second", ("tuned@1",))
    assert seen_scans(store, model) == {labelled.scan_hash}
    decision = decisions(store).latest("tuned")
    assert (decision.version, decision.rival, decision.promoted) == (2, "tuned@1", True)

    [evaluation] = all_evaluations(store)
    assert (evaluation.model, evaluation.dataset, evaluation.partial_split) == ("tuned@2", "data@1", True)
    assert from_parquet(store.read(evaluation.metrics_path))["status"].to_pylist() == ["scored", "fitted"]


def test_the_dashboard_reads_it_with_nothing_damaged(store):
    catalogue = Catalogue(store)

    snapshot = catalogue.look()

    assert snapshot.damaged == {}
    [run] = map(catalogue.run, snapshot.entries)
    assert compare_runs(run, run).overall.after.mean == pytest.approx(1, abs=0.02)
