"""The child process is stood in for, since each start of a real one takes seconds. The fault drills use real ones."""

import pickle

import pytest

from etch_core import isolation
from etch_core.datasets.rows import Row
from etch_core.datasets.selection import EVERY_FRAME
from etch_core.evaluation.fitting import fit_shard
from etch_core.evaluation.inference import infer_shard
from etch_core.evaluation.planning import plan_evaluation
from etch_core.evaluation.predictions import plan_predictions, score_shard
from etch_core.evaluation.scores import score_evaluation
from etch_core.evaluation.settings import EvaluationSettings
from etch_core.scans.writing import ply_bytes
from etch_core.store.tables import from_parquet
from tests.etch_core.body.mock_models import write_files
from tests.etch_core.datasets.toy_source import build_dataset, padded_person, ref


@pytest.fixture(autouse=True)
def _two_frames_of_which_the_first_is_deadly(store, monkeypatch):
    def call(child, function):
        if any(isinstance(row, Row) and row.frame_id == "ann/walk/0" for row in function.args):
            raise isolation.CrashError(isolation.CRASHED)
        return pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(function))()))

    build_dataset(store, {ref(index=index): padded_person() for index in range(2)})
    monkeypatch.setattr(isolation._Child, "__call__", call)


def outcomes(store, plan):
    evaluation = score_evaluation(store, plan)
    assert (evaluation.scores["all"].failed, evaluation.scores["all"].scored) == (1, 1)
    return from_parquet(store.read(evaluation.metrics_path))["message"][0].as_py()


@pytest.mark.parametrize("stage", ["inference", "fit"])
def test_a_frame_that_kills_a_stage_is_counted_as_failed(store, stage):
    plan = plan_evaluation(store, "data", "shipped", EvaluationSettings(), EVERY_FRAME)
    [job] = plan.jobs

    infer_shard(store, job.inference, lambda _: None, isolated=stage == "inference")
    fit_shard(store, job, lambda _: None, isolated=stage == "fit")

    assert outcomes(store, plan) == f"{stage}: {isolation.CRASHED}"


def test_a_prediction_that_kills_its_reader_is_counted_as_failed(store, tmp_path):
    files = {f"ann/walk/{index}.ply": ply_bytes(padded_person().body.mesh) for index in range(2)}
    folder = str(write_files(tmp_path / "rival", files))

    plan = plan_predictions(store, "data", folder, None, EvaluationSettings(), EVERY_FRAME, isolated=True)
    score_shard(store, plan.scoring[0], lambda _: None, isolated=True)

    assert outcomes(store, plan) == f"prediction: {isolation.CRASHED}"
