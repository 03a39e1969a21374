"""A fit's matrices are too small to share out.

numpy, scipy and torch each have a pool of threads, which spin while they wait and so take the cores from each other.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import torch
from threadpoolctl import ThreadpoolController

from etch_core.networks.interface import Network
from etch_core.networks.paper.network import PaperNetwork

# The limit on BLAS holds for the whole process, so of several threads' fits only the last may lift it.
_lock, _limit, _pools = threading.Lock(), ExitStack(), cache(ThreadpoolController)
_fitting: list[int] = []
# Read before the first of them, since a new thread starts with the count that any other set last.
_torch_threads = 1


@contextmanager
def one_thread(network: Network) -> Iterator[None]:
    """The caller gets its own settings back. The paper's network is large enough to keep torch's threads."""
    global _torch_threads
    with _lock:
        # A thread's first call takes up that count, which would undo one that it had set.
        own_threads, thread = torch.get_num_threads(), threading.get_ident()
        if not _fitting:
            _torch_threads = own_threads
            _limit.enter_context(_pools().select(user_api="blas").limit(limits=1))
        _fitting.append(thread)
        torch.set_num_threads(_torch_threads if isinstance(network, PaperNetwork) else 1)
    try:
        yield
    finally:
        with _lock:
            _fitting.remove(thread)
            if thread not in _fitting:
                torch.set_num_threads(_torch_threads)
            if not _fitting:
                _limit.close()


def set_torch_threads(threads: int) -> None:
    """Also in a fork that was made within `one_thread`, which it never leaves."""
    global _torch_threads
    _torch_threads = threads
    torch.set_num_threads(threads)
