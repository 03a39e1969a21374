from dataclasses import replace

import pytest

from etch_core.body.model import open_body
from etch_core.datasets.selection import Selection
from etch_core.errors import InputError
from etch_core.evaluation.deviations import deviations
from etch_core.store.bodies import store_body
from tests.etch_core.datasets.toy_source import build_dataset, padded_person, record_model, ref
from tests.etch_core.evaluation.oracle import plan


@pytest.fixture
def trained(store):
    """A model whose parent saw ann's walk."""
    build_dataset(store, {ref("ann", "walk", split="train"): padded_person()}, "first")
    build_dataset(store, {ref("bob", "walk", split="train"): padded_person(0.012)}, "second")
    record_model(store, "parent", ["first"])
    return record_model(store, "tuned", ["second"], start="parent").reference


@pytest.mark.parametrize(
    "frames",
    [{ref("ann", "walk", 9): 0.02}, {ref("renamed", "too", 0): 0.01}],
    ids=["other frames of the take", "the same scan under other names"],
)
def test_a_trained_on_sequence_is_refused_under_any_dataset_name(store, trained, frames):
    build_dataset(store, {frame: padded_person(padding) for frame, padding in frames.items()})

    with pytest.raises(InputError, match="tuned@1 was trained on 1 of these sequences"):
        plan(store, model=trained)
    assert "flatter" in " ".join(deviations(plan(store, model=trained, allow_seen=True)))


def test_a_new_sequence_of_a_seen_subject_is_scored_and_marked(store, trained):
    build_dataset(store, {ref("ann", "run"): padded_person(0.02), ref("cy", "walk"): padded_person(0.02)})

    planned = plan(store, model=trained)

    assert (planned.subjects, planned.seen_subjects, planned.seen_sequences) == (["ann", "cy"], ["ann"], [])
    assert "Pretraining" in " ".join(deviations(planned))


def smpl_bodies(store, *genders):
    return tuple(store_body(store, replace(open_body(), model_type="smpl", gender=gender)) for gender in genders)


def test_the_papers_own_protocol_has_no_deviation(store):
    frames = {
        ref("ann", gender="female"): None,
        ref("bob", gender="male"): None,
        ref("cy", split="train"): padded_person(0.02),
    }
    bodies = smpl_bodies(store, "female", "male", "neutral")
    build_dataset(store, frames, kind="cape", points=5000, bodies=bodies, missing=("dan (train)",))
    record_model(store, "tuned", ["data"])

    planned = plan(store, model="tuned")

    assert planned.body_for_gender == {"female": bodies[0], "male": bodies[1]}
    assert list(deviations(planned)) == []
    for changes, words in [
        ({"points": 1000}, "1,000 points"),
        ({"betas": 4}, "4 betas"),
        ({"gender": "neutral"}, "neutral body model"),
        ({"selection": Selection(subject=("ann",))}, "Partial split: only subject ann"),
        ({"split": ("val", "dev")}, "from dev and val"),
    ]:
        other = plan(store, model="tuned", **changes)
        [deviation] = deviations(other)
        assert words in deviation
        assert other.id != planned.id


def test_one_gender_never_stands_in_for_another(store):
    build_dataset(store, {ref(gender="male"): None}, bodies=smpl_bodies(store, "female"))

    with pytest.raises(InputError, match="no male version, only female"):
        plan(store)


def test_a_dataset_without_val_frames_names_its_splits(store):
    build_dataset(store, {ref(split="train"): None})

    with pytest.raises(InputError, match=r"no val frames\. Give --split train"):
        plan(store)
    with pytest.raises(InputError, match="has 500 points a frame"):
        plan(store, split=("train",), points=5000)
