import numpy as np
import pytest

from etch_core.evaluation.comparison import compare_evaluations, compare_runs
from etch_core.evaluation.statistics import estimate
from tests.etch_core.datasets.toy_source import build_dataset, padded_person, ref
from tests.etch_core.evaluation.made_up_runs import PROTOCOL, made_up_run
from tests.etch_core.evaluation.oracle import evaluate

ERRORS = np.random.default_rng(0).uniform(1, 3, 200)


def compare(after, before=ERRORS, **record):
    return compare_runs(made_up_run(before), made_up_run(after, **record))


@pytest.mark.parametrize(
    ("shift", "verdict"), [(0.1, "worse"), (-0.1, "better"), (0, "no clear change"), (0.001, "no clear change")]
)
def test_a_shift_of_every_frame_is_found_exactly(shift, verdict):
    overall = compare(ERRORS + shift).overall

    assert (overall.mean, *overall.interval) == pytest.approx((shift, shift, shift))
    assert (overall.verdict, overall.groups, overall.paired) == (verdict, 50, 200)


def test_new_hard_frames_are_no_regression():
    comparison = compare([*ERRORS, *[50] * 40], dataset="data@2")

    assert (comparison.verdict, comparison.overall.mean, comparison.only_after) == ("no clear change", 0, 40)
    assert [change.text for change in comparison.changes] == [
        "data@1 → data@2: 40 frames added, 0 removed, 0 with other geometry"
    ]


def test_failing_on_hard_frames_is_no_gain():
    def without(count):
        return compare(np.where(np.sort(ERRORS)[-count] <= ERRORS, np.nan, ERRORS - 0.5))

    assert [without(count).verdict for count in (1, 20, 200)] == ["no clear change", "worse", "worse"]
    assert "failed or missing frames went from 0 to 20" in without(20).summary


def test_many_frames_of_few_sequences_are_too_little_evidence():
    assert compare(ERRORS + 1, sequence_length=50).verdict == "too little evidence"


def test_a_subset_can_regress_alone():
    assert compare(ERRORS + np.tile([0.2, -0.2], 100)).regressions == [
        "loose_garments", "extreme_shapes", "challenging_poses"
    ]  # fmt: skip


def test_subjects_are_resampled_if_they_are_split_apart_and_enough():
    groups = [compare(ERRORS, split_by_subject=True, sequence_length=length).overall.groups for length in (4, 20)]

    assert groups == [25, 10]


def test_a_subset_of_few_subjects_is_judged_by_its_sequences():
    extreme = np.arange(200) < 32
    before, after = (
        made_up_run(errors, columns={"extreme_shapes": extreme}, split_by_subject=True)
        for errors in (ERRORS, ERRORS * np.where(extreme, 1.25, 0.6))
    )

    comparison = compare_runs(before, after)

    assert (comparison.verdict, comparison.regressions) == ("better", ["extreme_shapes"])
    assert (comparison.overall.groups, comparison.overall.unit) == (25, "subjects")
    assert (comparison.subsets["extreme_shapes"].groups, comparison.subsets["extreme_shapes"].unit) == (8, "sequences")


def test_one_new_failure_in_a_small_subset_is_no_regression():
    number, columns = np.arange(200), {"loose_garments": np.arange(200) < 40}
    before, after = np.where(number >= 180, np.nan, ERRORS), np.where(number == 0, np.nan, ERRORS - 0.5)

    comparison = compare_runs(made_up_run(before, columns=columns), made_up_run(after, columns=columns))

    assert (comparison.verdict, comparison.regressions) == ("better", [])


def test_changes_in_weights_settings_and_code_are_listed():
    changes = compare(ERRORS, model="tuned@2", code="9.9", protocol=PROTOCOL.model_copy(update={"betas": 4})).changes

    assert [change.kind for change in changes] == ["weights", "settings", "code"]
    assert changes[1].text == "betas: 10 → 4"


@pytest.mark.parametrize("sizes", [[20] * 5, [20] * 8, [10, 25, 40, 60, 95], [5, 15, 30, 45, 60, 75, 90, 100]])
def test_intervals_cover_the_mean_although_neighbouring_frames_are_alike(sizes):
    rng, groups = np.random.default_rng(1), np.repeat(np.arange(len(sizes)), sizes)

    intervals = [estimate(rng.normal(size=len(sizes))[groups], groups).interval for _ in range(1000)]

    assert 0.935 < np.mean([low < 0 < high for low, high in intervals]) < 0.98


def test_five_equal_groups_get_students_interval():
    assert estimate(np.arange(5.0), np.arange(5)).interval == pytest.approx((2 - 1.9632, 2 + 1.9632), abs=1e-4)


def test_a_frame_with_other_geometry_is_another_frame(store):
    kept = {ref("ann"): padded_person(), ref("cy"): padded_person(0.015)}
    build_dataset(store, kept | {ref("bob"): padded_person()})
    before, _ = evaluate(store)
    build_dataset(
        store, {ref("ann", fingerprint="touched"): padded_person(), ref("bob", fingerprint="new"): padded_person(0.02)}
    )

    comparison = compare_evaluations(store, before, evaluate(store, shift_m=(0.01, 0, 0))[0])

    assert (comparison.overall.paired, comparison.overall.mean) == (1, pytest.approx(1, abs=0.02))
    assert comparison.changes[0].text.endswith("0 frames added, 1 removed, 1 with other geometry")
