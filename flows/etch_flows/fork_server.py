"""Local workers are forks of one process that has made their imports, which take seconds and much of their memory."""

import os
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import forkserver, get_context

# Elsewhere, the system's libraries do not survive a fork.
START_METHOD = "forkserver" if sys.platform == "linux" else "spawn"
# Libraries read these as they are imported, which is before Dask would set them.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


def begin_fork_server() -> None:
    """Returns at once. The server ends with this process."""
    if START_METHOD == "forkserver":
        # It would import from the working folder, and not from where this process does.
        same_modules = {"PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
        before = dict(os.environ)
        os.environ.update(ONE_THREAD | before | same_modules)
        try:
            forkserver.set_forkserver_preload(["etch_flows.worker_imports"])
            forkserver.ensure_running()
        finally:
            # Never emptied, as `mock.patch.dict` would, since other threads read it meanwhile.
            os.environ.update(before)
            for name in (ONE_THREAD | same_modules).keys() - before.keys():
                del os.environ[name]


def count_gpus() -> int:
    """As a worker would, so that the flow need not import torch."""
    with ProcessPoolExecutor(1, get_context(START_METHOD)) as process:
        return process.submit(_count_gpus, dict(os.environ)).result()


def _count_gpus(environment: dict[str, str]) -> int:
    os.environ.update(environment)
    import torch

    return torch.cuda.device_count()
