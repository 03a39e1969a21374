"""How each dataset's last refresh went. One that fails leaves no version, so the store would not show it otherwise."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from etch_core.errors import InputError
from etch_core.store.files import Store
from etch_core.store.leases import is_held
from etch_core.store.records import Attempt
from etch_core.store.versions import attempts

_KEPT = 100


@contextmanager
def recorded_attempt(store: Store, name: str, lease: str) -> Iterator[None]:
    _commit(store, name, lease=lease)
    try:
        yield
    except BaseException as error:
        # Others read the store, so only a message that is meant for users goes in.
        message = str(error) if isinstance(error, InputError | OSError) else f"It ended with {type(error).__name__}."
        # The store itself may be the cause. The lease then tells.
        with suppress(Exception):
            _commit(store, name, error=message)
        raise
    _commit(store, name)


def failure(store: Store, attempt: Attempt) -> str | None:
    """None while it runs, and if it ended well."""
    if attempt.lease and not is_held(store, attempt.lease):
        return "It started and never ended: its process was killed, or lost the store."
    return attempt.error


def _commit(store: Store, name: str, lease: str | None = None, error: str | None = None) -> None:
    """Reads no earlier record, so that a damaged one cannot stop the work that this only reports on."""
    log = attempts(store)
    number = log.newest_number(name) + 1
    while not store.create_record(log.path(name, number), Attempt(name=name, version=number, lease=lease, error=error)):
        number += 1
    if number > _KEPT:
        store.remove(log.path(name, number - _KEPT))
