import pytest

from etch_core.errors import InputError
from etch_core.provenance import content_key
from etch_core.store.lineage import TrainedFiles, TrainingSettings, commit_model, plan_training
from tests.etch_core.datasets.toy_source import build_dataset, padded_person, ref


@pytest.fixture
def plan(store):
    frames = {ref("ann", "walk", index, "train"): padded_person(0.01 + index / 1000) for index in (1, 2, 3)}
    others = {ref("ann", "walk", 0, "train"): None, ref("bo", "run", 0, "dev"): padded_person()}
    build_dataset(store, frames | others, points=256)
    return lambda **settings: plan_training(store, "model", ["data"], TrainingSettings(**settings))


def commit(store, plan):
    file = store.add("weights", b"weights", ".safetensors")
    return commit_model(store, plan, TrainedFiles(file, file, 90))


def test_epochs_count_the_chosen_frames_and_the_model_records_them(store, plan):
    def frame_ids(plan):
        return {frame_id for rows in plan.rows[0] for frame_id in rows.read(store)["frame_id"].to_pylist()}

    one, two, every = (plan(share=share, epochs=30) for share in (0.01, 0.6, 1))
    model, with_dev = commit(store, two), commit(store, plan(epochs=30, with_dev=True))

    assert frame_ids(one) < frame_ids(two) < frame_ids(every) == {"ann/walk/1", "ann/walk/2", "ann/walk/3"}
    assert (model.frames, model.samples, model.minutes) == (2, 60, 1.5)
    assert len(store.read_checked(model.seen_scans).split()) == 2
    assert (with_dev.samples, [take.subject for take in with_dev.seen_takes]) == (120, ["ann", "bo"])


def test_a_short_training_is_told_in_seconds(store, plan):
    model = commit(store, plan(epochs=1))

    durations = [model.model_copy(update={"minutes": minutes}).duration for minutes in (0, 0.05, 1.52, 600)]

    assert durations == ["under 1 s", "3 s", "1.5 min", "600 min"]


def test_each_setting_has_its_own_checkpoints_and_those_of_release_0_1_are_found(plan):
    paper = [
        {},
        {"size": "small"},
        {"ablation": "A"},
        {"epochs": 3},
        {"samples": 3},
        {"share": 0.5},
        {"with_dev": True},
    ]
    [(dataset, weight)] = plan().data

    assert len({plan(recipe="paper", **settings).key for settings in paper}) == len(paper)
    assert plan().key == content_key(
        "model", [([dataset.training_shards()[0].file.sha256], weight)], None, "fast", 10, 0
    )


def test_fine_tuning_keeps_the_network_and_refuses_another(store, plan):
    commit(store, plan(recipe="paper", size="small", ablation="C"))

    assert commit(store, plan(start="model")).network == "paper, small size, ablation C"
    for settings, message in [
        ({"start": "model", "size": "full"}, "Leave out --size full, or train"),
        ({"start": "shipped", "recipe": "paper"}, r"another network \(fast\)"),
        ({"ablation": "A"}, "for --recipe paper"),
    ]:
        with pytest.raises(InputError, match=message):
            plan(**settings)
    with pytest.raises(ValueError, match="only one of"):
        plan(minutes=10, epochs=1)
