"""What a running flow tells its user, on the terminal and in the run's log."""

import sys
from contextlib import AbstractContextManager

from etch_core.store.files import Store
from etch_core.store.leases import turn
from etch_tasks.orchestrator import get_run_logger


def notice(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
    get_run_logger().info(text)


def alone_on(store: Store, subject: str) -> AbstractContextManager[None]:
    """The limit of one run at a time. It lives in the store, so it also binds runs under other Prefect servers."""
    return turn(store, subject, lambda: notice(f"Waiting for another run on the {subject}."))
