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
_lock, _limit, _fits = threading.Lock(), ExitStack(), 0
_pools = cache(ThreadpoolController)


@contextmanager
def one_thread(network: Network) -> Iterator[None]:
    """The caller gets its own settings back. The paper's network is large enough to keep torch's threads."""
    global _fits
    torch_threads = torch.get_num_threads()
    with _lock:
        if not _fits:
            _limit.enter_context(_pools().select(user_api="blas").limit(limits=1))
        _fits += 1
    try:
        torch.set_num_threads(torch_threads if isinstance(network, PaperNetwork) else 1)
        yield
    finally:
        torch.set_num_threads(torch_threads)
        with _lock:
            _fits -= 1
            if not _fits:
                _limit.close()
