from etch_core.store.attempts import recorded_attempt
from etch_core.store.garbage import collect_garbage
from etch_core.store.versions import attempts


def test_the_last_hundred_records_are_kept_also_by_the_collector(store):
    for _ in range(52):
        with recorded_attempt(store, "data", "leases/own.job"):
            pass

    assert collect_garbage(store, keep_versions=1) == {}
    assert attempts(store).index() == {"data": list(range(5, 105))}
