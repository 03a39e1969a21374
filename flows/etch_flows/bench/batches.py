"""Many clouds at once, on every core and on a GPU, beside one at a time."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial

import torch

from etch_core.body.model import open_body
from etch_core.fitting.body_fit import fit_to_markers
from etch_core.fitting.clouds import fit_clouds, network_on
from etch_core.networks.device import Device
from etch_flows.bench.inputs import cloud
from etch_flows.bench.timing import Stopwatch, Timing

_PEOPLE, _RUNS = 32, 3


def measure(watch: Stopwatch, quick: bool) -> Iterator[Timing]:
    clouds, network = list(map(cloud, range(4 if quick else _PEOPLE))), network_on("cpu", None)

    def one_at_a_time() -> object:
        return [fit_to_markers(open_body(), [network.predict(points).markers]) for points in clouds]

    alone_s = watch.median([one_at_a_time] * _RUNS) / len(clouds)
    repeats: dict[Device, int] = {"cpu": 4, "cuda": 128} if torch.cuda.is_available() else {"cpu": 4}
    for device, times in repeats.items():
        each_s = watch.median([partial(fit_clouds, clouds * times, device=device)] * _RUNS) / (len(clouds) * times)
        title = f"fit_clouds on {device}, for each of {len(clouds) * times:,}"
        yield Timing(title, each_s, "one at a time, on one core", alone_s, f"{1 / each_s:,.0f} scans/s")

    host_s = _cpu_seconds_outside(list(network.children()), partial(fit_clouds, clouds, device="cpu")) / len(clouds)
    yield Timing("Of that, CPU time outside the layers", host_s, note=f"a core feeds a GPU {1 / host_s:.0f} scans/s")


def _cpu_seconds_outside(stages: list[torch.nn.Module], call: Callable[[], object]) -> float:
    entered, left = list[float](), list[float]()
    with ExitStack() as hooks:
        for stage in stages:
            hooks.enter_context(stage.register_forward_pre_hook(lambda *_: entered.append(time.thread_time())))
            hooks.enter_context(stage.register_forward_hook(lambda *_: left.append(time.thread_time())))
        start = time.process_time()
        call()
        return time.process_time() - start - (sum(left) - sum(entered))
