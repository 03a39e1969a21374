import pytest

from etch_core.errors import InputError
from etch_core.store.models import load_weights, promote
from etch_core.store.seen import seen_scans, seen_takes
from tests.etch_core.datasets.toy_source import build_dataset, padded_person, record_model, ref, rows_of


def test_a_bare_name_is_the_first_version_until_another_is_promoted(store):
    build_dataset(store, {ref(split="train"): padded_person()})
    for weights in (b"first", b"second"):
        record_model(store, "tuned", ["data"], weights=weights)
    assert [load_weights(name, store.url) for name in ("tuned", "tuned@latest")] == [b"first", b"second"]

    promote(store, "tuned@2")
    assert load_weights("tuned", store.url) == b"second"

    promote(store, "tuned@1")
    assert load_weights("tuned", store.url) == b"first"


def test_a_model_records_what_it_and_its_ancestors_saw(store):
    first = build_dataset(store, {ref("ann", split="train"): padded_person(), ref("val"): padded_person(0.02)}, "one")
    second = build_dataset(
        store, {ref("bob", split="train"): padded_person(0.015), ref("cy", split="train"): None}, "two"
    )
    record_model(store, "parent", ["one"])

    child = record_model(store, "child", ["two:2"], start="parent")

    assert child.ancestors == ("parent@1",)
    assert [(data.dataset, data.weight) for data in child.data] == [("two@1", 2)]
    assert seen_takes(child, "folder") == {("ann", "walk"), ("bob", "walk")}
    assert seen_scans(store, child) == {rows_of(store, dataset)[0].scan_hash for dataset in (first, second)}


def test_equal_numbers_in_cape_and_4d_dress_are_different_people(store):
    build_dataset(store, {ref("00134", split="train"): padded_person()}, kind="cape")
    model = record_model(store, "tuned", ["data"])

    assert [len(seen_takes(model, kind)) for kind in ("cape", "etch", "4d-dress")] == [1, 1, 0]


def test_training_needs_true_bodies_and_a_free_name(store):
    build_dataset(store, {ref(split="train"): None, ref("bob"): padded_person()})

    with pytest.raises(InputError, match="no frames with a true body in its train split"):
        record_model(store, "tuned", ["data"])
    with pytest.raises(InputError, match="weights in the package"):
        record_model(store, "shipped", ["data"])
