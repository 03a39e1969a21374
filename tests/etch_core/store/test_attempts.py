import pytest

from etch_core.store.attempts import recorded_attempt
from etch_core.store.garbage import collect_garbage
from etch_core.store.versions import attempts


def test_the_last_hundred_records_are_kept_also_by_the_collector(store):
    for _ in range(52):
        with recorded_attempt(store, "data", "leases/own.job"):
            pass

    assert collect_garbage(store, keep_versions=1) == {}
    assert attempts(store).index() == {"data": list(range(5, 105))}


@pytest.mark.parametrize("damage", [b"", b'{"format": 1, "na', b'{"format": 1}'])
def test_a_damaged_record_does_not_stop_the_next_attempt(store, damage):
    store.create("attempts/data/7.json", damage)

    with recorded_attempt(store, "data", "leases/own.job"):
        assert attempts(store).latest("data").lease == "leases/own.job"

    assert attempts(store).latest("data").version == 9
