"""What every local worker needs. Only the fork server imports this."""

import atexit
import gc
import importlib
import os
import signal

# Ctrl-C reaches these processes too. The flow stops them, without a traceback from each.
signal.signal(signal.SIGINT, signal.SIG_IGN)
gc.disable()
for _module in (
    # A task's context holds its flow.
    "etch_flows.refresh",
    "etch_core.evaluation.inference",
    "etch_core.training.planned",
    "smplx.lbs",
):
    importlib.import_module(_module)
# The first call of any kernel would do this.
importlib.import_module("numba.core.registry").cpu_target.target_context.refresh()
# A full collection would visit a million lasting objects, and copy their pages into each worker.
gc.freeze()
gc.enable()
# It has nothing to save, and whoever reads a command's output would wait while it took its modules apart.
atexit.register(os._exit, 0)
