from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from etch_core.errors import InputError
from etch_core.store.records import Promotion
from etch_core.store.references import split_weight
from etch_core.store.versions import promotions


def commit(store, value, name="a"):
    return promotions(store).commit(name, lambda number, _: Promotion(name=name, version=number, promoted=value))


def test_racing_commits_are_all_kept(any_store):
    with ThreadPoolExecutor(3) as pool:
        committed = list(pool.map(lambda value: commit(any_store, value), range(12)))

    assert sorted(record.version for record in committed) == list(range(1, 13))
    assert promotions(any_store).all() == sorted(committed, key=lambda record: record.version)


def test_racing_commits_of_the_same_content_make_one_version(any_store):
    with ThreadPoolExecutor(3) as pool:
        assert {record.version for record in pool.map(lambda _: commit(any_store, 7), range(3))} == {1}


def test_references_resolve_in_numeric_order(store):
    for value in range(1, 12):
        commit(store, value)

    assert [promotions(store).resolve(text).promoted for text in ("a", "a@latest", "a@2")] == [11, 11, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("b", "It has: a"),
        ("a@2", "its newest is 1"),
        ("a@new", "not a reference"),
        ("a@../1", "not a reference"),
        *((name, "cannot be a name") for name in ("../a", "a/b", "..", "", "a\n", "*", "<script>")),
    ],
)
def test_a_bad_reference_is_explained(store, text, message):
    commit(store, 1)

    with pytest.raises(InputError, match=message):
        promotions(store).resolve(text)


def test_a_damaged_record_is_named(store):
    commit(store, 1)
    Path(store.locate("promotions/a/1.json")).write_text('{"format": 1, "na')

    with pytest.raises(InputError, match=r"promotions/a/1\.json is damaged"):
        promotions(store).resolve("a")


def test_a_record_that_was_copied_to_another_number_is_named(store):
    commit(store, 1)
    store.create("promotions/a/2.json", store.read("promotions/a/1.json"))

    with pytest.raises(InputError, match=r"promotions/a/2\.json holds version 1"):
        commit(store, 2)


def test_weights_follow_a_colon():
    assert [split_weight(text) for text in ("a", "a@2:3", "a:.5")] == [("a", 1), ("a@2", 3), ("a", 0.5)]
    for text in ("a:0", "a:-1", "a:nan", "a:", "a:1,5"):
        with pytest.raises(InputError, match="positive number"):
            split_weight(text)
