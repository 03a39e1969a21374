"""`etch bench`."""

import os
import sys
import time
from importlib import import_module
from typing import Annotated, Literal, get_args
from unittest.mock import patch

from cyclopts import Parameter

from etch_flows.fork_server import ONE_THREAD

Part = Literal["fitting", "solver", "ground-truth", "reading", "batches", "commands", "ways"]


def bench(*parts: Annotated[Part, Parameter(name="PART")], quick: bool = False, cpu_time: bool = False) -> None:
    """
    Parameters
    ----------
    parts
        What to time. By default everything. The ways are Python, a flow, a command and a deployment.
    quick
        Fewer repeats, and only small inputs.
    cpu_time
        Count the CPU time of all processes, in place of the clock. On a busy machine it is the steadier measure.
    """
    # For this process alone: what it starts may use every core.
    with patch.dict(os.environ, ONE_THREAD):
        import scipy.linalg  # noqa: F401
        import torch

    from etch_flows.bench.timing import HEADINGS, Stopwatch
    from etch_flows.commands.output import print_table

    torch.set_num_threads(1)
    for part in parts or get_args(Part):
        print(f"\n{part}", flush=True)
        module, rows, start = import_module(f"etch_flows.bench.{part.replace('-', '_')}"), [], time.monotonic()
        try:
            for timing in module.measure(Stopwatch(cpu_time), quick):
                rows.append(timing.cells())
        finally:
            # Also after an error or Ctrl-C, since minutes may have gone into these.
            print_table(HEADINGS, rows)
        print(f"This part took {time.monotonic() - start:.0f} s.", file=sys.stderr)
