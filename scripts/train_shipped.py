"""Train the shipped weights, on generated people alone. `make weights` runs this."""

import multiprocessing
import time
from pathlib import Path

import cyclopts
import torch

from etch_core.datasets.synthetic.stream import generate_example
from etch_core.networks.device import choose_device
from etch_core.networks.fast.network import FastNetwork, FastSize
from etch_core.networks.weights import load_network, save_network
from etch_core.training.calibration import calibrated
from etch_core.training.loop import LEARNING_RATE, Schedule, optimise
from etch_core.training.parallel import Team
from etch_core.training.progress import CurvePoint
from scripts.example_cache import CachedSupply, chunk_paths, fill

SHIPPED = Path(__file__).parents[1] / "etch_core" / "assets" / "fast.safetensors"


def main(
    minutes: float = 110,
    frames: int = 60_000,
    cache: Path = Path("build/examples"),
    out: Path = SHIPPED,
    start: Path | None = None,
    rate: float | None = None,
    fuse: bool = False,
) -> None:
    """One core trains while another generates the frames.

    Parameters
    ----------
    frames
        How many people to generate. Each takes 66 kB, on disk and in memory.
    cache
        Keeps the generated frames for the next run, and the latest checkpoint.
    start
        Weights to go on from. Without them, training starts from scratch.
    rate
        The learning rate. By default 0.004, or half of that with --start.
    fuse
        Train faster through torch.compile, which needs a C++ compiler.
    """
    torch.set_num_threads(1)
    torch.manual_seed(0)
    paths = chunk_paths(cache, frames)
    fill(paths[:2])
    generator = multiprocessing.get_context("spawn").Process(target=fill, args=(paths,), daemon=True)
    generator.start()
    network, supply = load_network(start.read_bytes()) if start else FastNetwork(FastSize()), CachedSupply(paths)
    assert isinstance(network, FastNetwork)
    schedule = Schedule(rate or (LEARNING_RATE / 2 if start else LEARNING_RATE), minutes)
    if fuse:
        network.coarse.compile(dynamic=False)
        network.refiner.compile(dynamic=False)

    def report(point: CurvePoint) -> None:
        print(
            f"{time.strftime('%X')} {point.seconds / 60:5.1f} min  {point.samples:7} samples of {len(supply.examples)}"
            f"  loss {point.loss:.3f}  coarse {100 * point.scores['coarse_error_m']:.2f} cm"
            f"  refined {100 * point.scores['refined_error_m']:.2f} cm",
            flush=True,
        )
        (cache / "checkpoint.part").write_bytes(save_network(network))
        (cache / "checkpoint.part").replace(cache / "checkpoint.safetensors")

    optimise(network, supply.draw, schedule, Team(choose_device("auto")), on_progress=report)
    out.write_bytes(calibrated(save_network(network), generate_example, 60 * minutes))


if __name__ == "__main__":
    cyclopts.run(main)
