"""Keeps garbage collection and jobs apart, and has jobs on one dataset or model take turns.

Each side first announces itself and then looks for the other, so at least one of them notices. A lease is renewed
while its holder lives. Ages come from the store's own clock, so the machines' clocks do not matter.
"""

import random
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from itertools import count

from etch_core.errors import InputError
from etch_core.provenance import content_key
from etch_core.store.files import Store

LIFETIME = timedelta(minutes=10)
# Short, so that a rerun soon follows a kill. A turn that lapses costs double work and nothing else.
_TURN_LIFETIME = timedelta(seconds=15)
_RENEWALS_A_LIFETIME = 5
_turns_held: ContextVar[frozenset[str]] = ContextVar("turns_held", default=frozenset())


@contextmanager
def job_lease(store: Store) -> Iterator[str]:
    """While this is held, nothing is collected. Yields the lease's path."""
    with _lease(store, "job") as own:
        while _live(store, "gc", own):
            time.sleep(1)
        yield own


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


@contextmanager
def turn(store: Store, subject: str, on_wait: Callable[[], None]) -> Iterator[None]:
    """Waits until no other job, on any machine, has the turn for this subject. Its holder may ask for it again."""
    role, held = f"turn{content_key(subject)}", _turns_held.get()
    if (claim := store.locate(role)) in held:
        yield
        return
    for attempt in count():
        with _lease(store, role, _TURN_LIFETIME) as own:
            rivals = [path for path in store.list("leases") if path.endswith(f".{role}") and path != own]
            if not any(is_held(store, path, own, _TURN_LIFETIME) for path in rivals):
                for path in rivals:
                    store.remove(path)
                token = _turns_held.set(held | {claim})
                try:
                    yield
                finally:
                    _turns_held.reset(token)
                return
        if attempt == 0:
            on_wait()
        time.sleep(random.uniform(0.5, 2))


def is_held(store: Store, lease: str, own: str | None = None, lifetime: timedelta = LIFETIME) -> bool:
    """One's `own` lease tells the store's time. One who only reads has none, and must go by its machine's."""
    try:
        return (store.modified(own) if own else datetime.now(UTC)) - store.modified(lease) <= lifetime
    except FileNotFoundError:
        return False


def _live(store: Store, role: str, own: str) -> bool:
    return any(is_held(store, path, own) for path in store.list("leases") if path.endswith(f".{role}"))


@contextmanager
def _lease(store: Store, role: str, lifetime: timedelta = LIFETIME) -> Iterator[str]:
    path = f"leases/{uuid.uuid4().hex}.{role}"
    released = threading.Event()

    def renew() -> None:
        while not released.wait(lifetime.total_seconds() / _RENEWALS_A_LIFETIME):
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
        # It lapses by itself, and an outage here must not hide the job's own result or error.
        with suppress(Exception):
            store.remove(path)
