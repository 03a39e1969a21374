"""Planning, building and committing together: what a refresh does, and what it leaves alone."""

import os
from dataclasses import replace
from pathlib import Path

import pytest

from etch_core.errors import InputError
from etch_core.store.files import Store
from etch_core.store.seen import seen_takes
from etch_core.store.versions import datasets
from tests.etch_core.datasets.toy_source import ToySource, build_dataset, padded_person, record_model, ref, rows_of

TAKES = {ref("ann", index=0): None, ref("ann", index=1): None, ref("bob"): None}


def refresh(store, frames, **options):
    source = ToySource(frames)
    return build_dataset(store, source, **options), source.loaded


def test_nothing_new_reads_nothing_and_makes_no_version(any_store):
    first = build_dataset(any_store, TAKES)

    assert refresh(any_store, dict(reversed(TAKES.items()))) == (first, [])


def test_a_new_take_touches_no_other_shard(store):
    first = build_dataset(store, TAKES)

    second, loaded = refresh(store, {ref("abe"): None} | TAKES)

    assert (second.version, loaded, second.shards[1:]) == (2, ["abe/walk/0"], first.shards)


def test_only_new_and_changed_frames_of_a_take_are_read(any_store):
    build_dataset(any_store, TAKES)
    frames = dict.fromkeys([ref("ann", index=0), ref("ann", index=1, fingerprint="edited"), ref("ann", index=2)])

    dataset, loaded = refresh(any_store, frames)

    assert loaded == ["ann/walk/1", "ann/walk/2"]
    assert [row.frame_id for row in rows_of(any_store, dataset)] == ["ann/walk/0", "ann/walk/1", "ann/walk/2"]


def test_a_refreshed_dataset_equals_one_built_at_once(store, tmp_path):
    frames = {ref(index=index): padded_person() for index in range(2)}
    build_dataset(store, {ref(index=1): padded_person()})

    assert (
        build_dataset(store, frames).shards
        == build_dataset(Store.open(str(tmp_path / "b"), create=True), frames).shards
    )


def test_a_new_split_or_tag_reads_no_scan(store):
    build_dataset(store, TAKES)

    dataset, loaded = refresh(store, {replace(frame, split="dev", tags=("studio",)): None for frame in TAKES})

    assert loaded == []
    assert {(row.split, *row.tags) for row in rows_of(store, dataset)} == {("dev", "studio")}


def test_other_settings_rebuild_and_keep_the_old_version(store):
    first = build_dataset(store, TAKES)

    second = build_dataset(store, TAKES, points=300)

    assert [len(rows_of(store, dataset)[0].points) for dataset in (first, second)] == [500, 300]


def test_a_long_take_is_cut_at_fixed_frame_numbers(store):
    first = build_dataset(store, {ref(index=index): None for index in (5, 255, 256, 600)})

    second = build_dataset(store, {ref(index=index): None for index in (255, 256, 600)})

    assert [shard.frames for shard in first.shards] == [2, 1, 1]
    assert second.shards[1:] == first.shards[1:]


def test_a_bad_frame_is_set_aside_and_tried_again_alone(store):
    bad = ref("ann", index=1)
    first = build_dataset(store, TAKES | {bad: "cut off"})
    assert [(problem.frame_id, problem.reason) for problem in first.set_aside] == [(bad.frame_id, "cut off")]
    assert refresh(store, TAKES | {bad: "cut off"}) == (first, [bad.frame_id])

    healed, loaded = refresh(store, TAKES)

    assert (healed.frames(), healed.set_aside, set(loaded)) == (3, [], {bad.frame_id})


def test_too_many_bad_frames_fail_the_run_but_keep_its_work(store):
    frames = TAKES | {ref("ann", index=1): "cut off"}
    with pytest.raises(InputError, match=r"1 of 3 frames .* ann/walk/1: cut off"):
        build_dataset(store, frames, max_bad_share=0.3)
    assert datasets(store).all() == []

    assert refresh(store, frames, max_bad_share=0.4)[1] == ["ann/walk/1"]


def test_no_share_allows_an_empty_version(store):
    with pytest.raises(InputError, match="1 of 1 frames"):
        build_dataset(store, {ref(): "cut off"}, max_bad_share=1)


def test_true_bodies_that_all_vanish_are_an_error(store):
    build_dataset(store, {ref(): padded_person()})

    with pytest.raises(InputError, match="have all gone"):
        build_dataset(store, {ref(fingerprint="no body"): None})


def test_a_deleted_shard_is_made_again(store):
    first = build_dataset(store, TAKES)
    store.remove(first.shards[1].file.path)

    assert refresh(store, TAKES) == (first, ["bob/walk/0"])
    assert len(rows_of(store, first)) == 3


def test_damage_is_never_copied_into_a_new_shard(store):
    path = Path(store.locate(build_dataset(store, TAKES).shards[0].file.path))
    data = bytearray(path.read_bytes())
    data[len(data) // 3] ^= 1
    path.write_bytes(data)

    assert len(refresh(store, TAKES | {ref("ann", index=2): None})[1]) == 3
    with pytest.raises(InputError, match="is damaged"):
        build_dataset(store, TAKES, "another")


def test_two_files_with_one_frame_id_are_refused(store):
    with pytest.raises(InputError, match=r"0\.ply and /other\.ply both give"):
        build_dataset(store, {ref(): None, ref(source_uri="/other.ply"): None})


def test_a_file_name_in_another_encoding_is_named(store):
    with pytest.raises(InputError, match=r"caf.*is not valid Unicode"):
        build_dataset(store, {ref(os.fsdecode(b"caf\xe9")): None})


def test_subset_thresholds_come_from_val_and_stay_frozen(store):
    frames = {ref(): padded_person(0.01), ref("bob", split="train"): padded_person(0.02)}
    first = build_dataset(store, frames)

    second = build_dataset(store, frames | {ref("cy"): padded_person(0.02)})

    assert first.subset_thresholds.looseness_cm == pytest.approx(1, abs=0.1)
    assert second.subset_thresholds == first.subset_thresholds


def test_a_trial_on_chosen_frames_does_not_fix_the_subsets(store):
    tight, loose = {ref("ann"): padded_person(0.005)}, {ref("bob"): padded_person(0.03)}

    trial = build_dataset(store, tight, selection={"subject": ("ann",)})
    whole = build_dataset(store, tight | loose)

    assert trial.subset_thresholds.looseness_cm < 1 < 2 < whole.subset_thresholds.looseness_cm


def test_the_first_whole_version_takes_its_subsets_from_reused_shards_too(store):
    loose, tight = {ref("ann"): padded_person(0.03)}, {ref("bob"): padded_person(0.005)}

    trial = build_dataset(store, loose, selection={"subject": ("ann",)})

    assert build_dataset(store, loose | tight).subset_thresholds.looseness_cm == trial.subset_thresholds.looseness_cm


@pytest.mark.parametrize("subjects", [[("ann",), ("ann", "bob")], [(), ("ann",), ()]])
def test_no_other_change_of_selection_moves_the_subsets(store, subjects):
    *earlier, last = [{"subject": names} if names else {} for names in subjects]
    tight, loose = {ref("ann"): padded_person(0.005)}, {ref("bob"): padded_person(0.03)}
    first, *_ = [build_dataset(store, tight, selection=selection) for selection in earlier]

    assert build_dataset(store, tight | loose, selection=last).subset_thresholds == first.subset_thresholds


def test_the_authors_copy_of_cape_shares_no_people_with_4d_dress(store):
    build_dataset(store, {ref("00134", "shortlong_hips", split="train"): padded_person()}, kind="etch")

    model = record_model(store, "tuned", ["data"])

    assert seen_takes(model, "cape") == {("00134", "shortlong_hips")}
    assert not seen_takes(model, "4d-dress")
