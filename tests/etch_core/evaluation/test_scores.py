from pathlib import Path

import numpy as np
import pytest

from etch_core.body.model import BodyParameters, open_body
from etch_core.body.posing import pose_body
from etch_core.errors import InputError
from tests.etch_core.datasets.toy_source import build_dataset, padded_person, record_model, ref, shifted
from tests.etch_core.evaluation.oracle import evaluate, plan


@pytest.mark.parametrize("shift_cm", [0, 1])
def test_true_markers_score_their_shift(store, shift_cm):
    build_dataset(store, {ref(): padded_person(girth=1.0)})

    means = evaluate(store, shift_m=(0, shift_cm / 100, 0))[0].scores["all"].means

    assert (means["v2v_cm"], means["mpjpe_cm"]) == pytest.approx((shift_cm, shift_cm), abs=0.02)
    assert (means["beta_error"], means["direction_error_deg"]) == pytest.approx((0, 0), abs=0.02)


def test_saved_parameters_land_on_a_far_scan(store):
    frame = shifted(padded_person(), np.array([4_500_000.25, 0, 310]))
    build_dataset(store, {ref(): frame})

    fit = evaluate(store)[1].iloc[0]

    body = pose_body(open_body(), BodyParameters(fit.betas, fit.pose.reshape(-1, 3), fit.transl))
    assert np.abs(body.mesh.vertices - frame.body.mesh.vertices).mean() < 2e-4
    assert fit.body_model == open_body().digest


def test_failed_and_unlabelled_frames_stay_in_sight_and_out_of_the_means(store):
    build_dataset(store, {ref(index=0): padded_person(), ref(index=1): padded_person(), ref(index=2): None})

    evaluation, frames = evaluate(store, shift_m=(0.01, 0, 0), blind_to=("ann/walk/1",))

    score = evaluation.scores["all"]
    assert (score.frames, score.scored, score.failed) == (3, 1, 1)
    assert list(frames.status) == ["scored", "failed", "fitted"]
    assert "Only 0 markers" in frames.message["ann/walk/1"]
    assert len(frames.betas["ann/walk/2"]) == 10
    assert list(frames.v2v_cm.isna()) == [False, True, True]
    assert score.means["v2v_cm"] == frames.v2v_cm["ann/walk/0"]


def test_each_subset_holds_its_own_hard_frame(store):
    people = {
        "plain": padded_person(arms_down=1.0),
        "loose_garments": padded_person(0.02, arms_down=1.0),
        "extreme_shapes": padded_person(girth=3.0, arms_down=1.0),
        "challenging_poses": padded_person(arms_down=-0.5),
    }
    build_dataset(store, {ref(name): frame for name, frame in people.items()})

    evaluation, frames = evaluate(store)

    for name in list(people)[1:]:
        assert list(frames.subject[frames[name]]) == [name]
        assert evaluation.scores[name].means["v2v_cm"] == frames.v2v_cm[f"{name}/walk/0"]


def test_a_run_records_how_many_of_its_sequences_were_seen(store):
    build_dataset(store, {ref(split="train"): padded_person()})
    record_model(store, "tuned", ["data"])

    assert evaluate(store, plan(store, model="tuned", split=("train",), allow_seen=True))[0].seen_sequences == 1


@pytest.mark.parametrize("stage", ["inferences", "fits"])
def test_damaged_work_of_an_earlier_run_is_named_and_made_again_once_deleted(store, stage):
    build_dataset(store, {ref(): padded_person()})
    before = evaluate(store)[0]
    [file] = (Path(store.locate(path)) for path in before.work if path.startswith(stage))
    store.remove(before.work[-1])
    file.write_bytes(b"PAR1")

    with pytest.raises(InputError, match=f"{file.name} is damaged. Delete it"):
        evaluate(store)
    file.unlink()

    assert evaluate(store)[0].scores["all"].means["v2v_cm"] == before.scores["all"].means["v2v_cm"]
