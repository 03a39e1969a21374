"""Keeps garbage collection and jobs apart.

Each side first announces itself and then looks for the other, so at least one of them notices. A lease is renewed
while its holder lives. Ages come from the store's own clock, so the machines' clocks do not matter.
"""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from etch_core.errors import InputError
from etch_core.store.files import Store

LIFETIME = timedelta(minutes=10)
_RENEWAL_S = 60


@contextmanager
def job_lease(store: Store) -> Iterator[None]:
    """While this is held, nothing is collected."""
    with _lease(store, "job") as own:
        while _live(store, "gc", own):
            time.sleep(1)
        yield


@contextmanager
def collector_lease(store: Store) -> Iterator[str]:
    """While this is held, no job runs. Yields the lease's path."""
    with _lease(store, "gc") as own:
        if _live(store, "job", own):
            raise InputError(
                f"A job is running in {store.url}, so nothing was collected. Try again when it has ended; "
                f"one that was killed is forgotten after {LIFETIME.seconds // 60} minutes."
            )
        yield own


def is_expired(store: Store, lease: str, own: str) -> bool:
    try:
        return store.modified(own) - store.modified(lease) > LIFETIME
    except FileNotFoundError:
        return True


def _live(store: Store, role: str, own: str) -> bool:
    return any(not is_expired(store, path, own) for path in store.list("leases") if path.endswith(f".{role}"))


@contextmanager
def _lease(store: Store, role: str) -> Iterator[str]:
    path = f"leases/{uuid.uuid4().hex}.{role}"
    released = threading.Event()

    def renew() -> None:
        while not released.wait(_RENEWAL_S):
            # An outage of any kind must not end the renewals.
            with suppress(Exception):
                store.touch(path)

    store.touch(path)
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield path
    finally:
        released.set()
        renewer.join()
        store.remove(path)
