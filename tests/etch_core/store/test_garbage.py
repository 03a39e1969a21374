import os
import threading
from pathlib import Path

import pytest

from etch_core.errors import InputError
from etch_core.store.files import Store
from etch_core.store.garbage import collect_garbage
from etch_core.store.leases import collector_lease, job_lease
from etch_core.store.models import load_weights
from etch_core.store.versions import datasets
from tests.etch_core.datasets.toy_source import build_dataset, padded_person, record_model, ref, rows_of


def test_only_what_nothing_refers_to_is_removed(any_store):
    versions = [build_dataset(any_store, {ref(name, split="train"): padded_person()}) for name in ("ann", "bob")]
    record_model(any_store, "tuned", ["data@1"])
    orphan = any_store.add("shards", b"left by a failed run", ".parquet")
    any_store.create("reports/my-notes.html", b"the user's own")

    assert collect_garbage(any_store, dry_run=True) == {orphan.path: orphan.size}
    assert list(collect_garbage(any_store)) == [orphan.path]

    assert not any_store.exists(orphan.path)
    assert [len(rows_of(any_store, version)) for version in versions] == [1, 1]
    assert load_weights("tuned", any_store.url) == b"weights"


def test_old_versions_go_on_request_unless_a_model_saw_them(store):
    shared = {ref("all", split="train"): padded_person()}
    first, second, third = (build_dataset(store, shared | {ref(name): None}) for name in ("one", "two", "three"))
    record_model(store, "tuned", ["data@1"])

    removed = collect_garbage(store, keep_versions=1)

    assert list(removed) == ["datasets/data/2.json", second.shards[1].file.path]
    assert datasets(store).all() == [first, third]


def test_nothing_is_collected_while_a_job_runs(any_store):
    with job_lease(any_store):
        uncommitted = any_store.add("shards", b"work in progress", ".parquet")
        with pytest.raises(InputError, match="A job is running"):
            collect_garbage(any_store)
        assert any_store.exists(uncommitted.path)

    assert list(collect_garbage(any_store)) == [uncommitted.path]


def test_a_job_waits_for_the_collector(store):
    started = threading.Event()

    def job():
        with job_lease(store):
            started.set()

    with collector_lease(store):
        (thread := threading.Thread(target=job)).start()
        assert not started.wait(0.3)
    thread.join()

    assert started.is_set()


def test_the_lease_of_a_killed_job_expires(store):
    store.touch(lease := f"leases/{'0' * 32}.job")
    os.utime(store.locate(lease), (0, 0))

    assert list(collect_garbage(store)) == [lease]


def test_nothing_is_collected_if_a_record_cannot_be_read(store):
    dataset = build_dataset(store, {ref(): None})
    Path(store.locate("datasets/data/1.json")).write_text('{"format": 2}')

    with pytest.raises(InputError, match="format 2"):
        collect_garbage(store)

    assert store.exists(dataset.shards[0].file.path)


def test_a_folder_with_other_files_never_becomes_a_store(tmp_path):
    (tmp_path / "bodies").mkdir()

    with pytest.raises(InputError, match="holds other files"):
        Store.open(str(tmp_path), create=True)


def test_fits_that_were_written_into_a_store_are_not_garbage(store):
    for name in ("1706700000123456.npz", *(f"{'a' * 32}.{suffix}" for suffix in ("npz", "ply", "png"))):
        store.create(f"fits/{name}", b"a user's")

    assert collect_garbage(store) == {}
