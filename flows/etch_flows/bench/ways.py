"""Each stage of the pipeline: in Python on one core, and as a flow, a command and a deployment.

The flows run on workers that are warm, and the deployments under `etch serve`. Each command starts from nothing.
"""

import json
import os
import socket
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from etch_core.errors import InputError
from etch_core.store.files import Store
from etch_flows import tether
from etch_flows.bench.commands import ETCH, run
from etch_flows.bench.stages import Stage, stages, write_source
from etch_flows.bench.timing import Stopwatch, Timing

_SIZES = (2, 64)
_Way = Callable[[Stage], object]


def measure(watch: Stopwatch, quick: bool) -> Iterator[Timing]:
    # `etch serve` must meet neither the user's schedules nor their store.
    own = {name: value for name, value in os.environ.items() if not name.startswith(("PREFECT_", "ETCH_"))}
    with TemporaryDirectory() as folder, patch.dict(os.environ, own, clear=True):
        root, sizes = Path(folder), _SIZES[:1] if quick else _SIZES
        os.environ |= (own := own | {"PREFECT_HOME": f"{root}/prefect", "DO_NOT_TRACK": "1"})
        # A source of its own, or the store would already hold the work that is then timed.
        write_source(root / "warm", 2)
        for frames in sizes:
            write_source(root / str(frames), frames)
        in_python_s: dict[str, float] = {}
        for name, way in (("Python", _python), ("flow", _flows), ("command", _commands), ("deployment", _deployments)):
            with way(root, own | {"ETCH_STORE": f"{root}/{name}"}) as carry_out:
                for stage in _stages(name, root / "warm", 2) if name in ("Python", "flow") else ():
                    carry_out(stage)
                for frames in sizes:
                    for stage in _stages(name, root / str(frames), frames):
                        title, seconds = f"{stage.name}, {frames} frames", watch.once(partial(carry_out, stage))
                        if name == "Python":
                            in_python_s[title] = seconds
                        else:
                            # Nobody waits for them, so their time is never added to the command's.
                            unseen = watch.cpu_time and name == "command" and stage.name not in ("fit", "export")
                            note = "leaves out its server and workers" if unseen else stage.note
                            yield Timing(f"{title}, {name}", seconds, "Python", in_python_s[title], note)


def _stages(way: str, source: Path, frames: int) -> list[Stage]:
    every = stages(source, frames, f"{way}-{source.name}")
    return [stage for stage in every if stage.parameters or way in ("Python", "command")]


@contextmanager
def _python(root: Path, environment: Mapping[str, str]) -> Iterator[_Way]:
    store = Store.open(environment["ETCH_STORE"], create=True)
    yield lambda stage: stage.in_python(store)


@contextmanager
def _flows(root: Path, environment: Mapping[str, str]) -> Iterator[_Way]:
    # Only now, since Prefect reads its settings as it is imported.
    from etch_flows.cluster import shared_cluster
    from etch_flows.resources import Resources
    from etch_flows.settings_file import FLOWS

    with shared_cluster(Resources(store=environment["ETCH_STORE"])) as resources:
        yield lambda stage: FLOWS[stage.name](**stage.parameters or {}, resources=resources)


@contextmanager
def _commands(root: Path, environment: Mapping[str, str]) -> Iterator[_Way]:
    yield lambda stage: run([ETCH, stage.name, *stage.arguments], root, environment)


@contextmanager
def _deployments(root: Path, environment: Mapping[str, str]) -> Iterator[_Way]:
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        port, dashboard_port = str(first.getsockname()[1]), str(second.getsockname()[1])
    environment = {**environment, "PREFECT_HOME": f"{root}/served"}
    with ExitStack() as stack:
        log = stack.enter_context((root / "serve.log").open("w"))
        command = ("etch_flows.cli:main", "serve", "--port", port, "--dashboard-port", dashboard_port)
        serve = tether.start(*command, cwd=root, env=environment, stdout=log, stderr=log)
        stack.callback(tether.stop, serve)
        while "Serving" not in (said := (root / "serve.log").read_text()):
            if serve.poll() is not None:
                raise InputError(f"`etch serve` did not start: {said}")
            time.sleep(0.1)
        environment |= {"PREFECT_API_URL": f"http://127.0.0.1:{port}/api"}
        start = [sys.executable, "-m", "prefect", "deployment", "run", "--watch", "--watch-interval=1", "--params"]
        yield lambda stage: run([*start, json.dumps(stage.parameters), f"{stage.name}/default"], root, environment)
