import numpy as np
import pytest

from etch_core.datasets.selection import EVERY_FRAME
from etch_core.evaluation.inference import infer_shard
from etch_core.evaluation.planning import plan_evaluation
from etch_core.evaluation.settings import EvaluationSettings
from etch_core.networks.fast.network import FastNetwork
from etch_core.store.tables import from_parquet
from tests.etch_core.datasets.toy_source import build_dataset, padded_person, ref, rows_of

# Any name but "cpu" takes the way of a GPU.
BATCHED = "cpu:0"


@pytest.fixture
def dataset(store):
    return build_dataset(store, {ref(index=index): padded_person(arms_down=0.3 * index) for index in range(4)})


def inferred(store, device):
    [job] = plan_evaluation(store, "data", "shipped", EvaluationSettings(), EVERY_FRAME).jobs
    table = from_parquet(store.read(infer_shard(store, job.inference, lambda _: None, device)))
    store.remove(job.inference.path)
    return table.to_pandas()


@pytest.mark.usefixtures("dataset")
def test_a_shard_in_batches_gets_the_markers_of_its_frames_alone(store, monkeypatch):
    alone = inferred(store, "cpu")
    monkeypatch.delattr(FastNetwork, "predict")

    together = inferred(store, BATCHED)

    assert together.frame_id.tolist() == alone.frame_id.tolist()
    np.testing.assert_allclose(np.stack(together.markers), np.stack(alone.markers), atol=1e-3)
    np.testing.assert_allclose(together.label_accuracy_pct, alone.label_accuracy_pct, atol=1)


def test_an_odd_frame_fails_without_its_batch(store, dataset, monkeypatch):
    odd, predict_batch = rows_of(store, dataset)[1].points, FastNetwork.predict_batch

    def choke(network, clouds):
        if any(np.array_equal(points, odd) for points in clouds):
            raise ValueError("odd")
        return predict_batch(network, clouds)

    monkeypatch.setattr(FastNetwork, "predict_batch", choke)

    assert inferred(store, BATCHED).message.fillna("").tolist() == ["", "inference: odd", "", ""]
