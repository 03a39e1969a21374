"""The `paper` recipe: `python -m benchmarks.paper speed|training|equivariance|floor|overfit`."""

import resource
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cyclopts
import numpy as np
import torch
from scipy.spatial.transform import Rotation

from etch_core.datasets.rows import Row, to_table
from etch_core.evaluation.metrics import direction_error_deg
from etch_core.mesh import lengths
from etch_core.networks.device import Device, choose_device
from etch_core.networks.paper.design import PaperDesign, SizeName
from etch_core.networks.paper.icosahedron import index_of, rotations
from etch_core.networks.paper.network import PaperNetwork, centred
from etch_core.networks.paper.voting import Ballot
from etch_core.networks.weights import load_network
from etch_core.training.examples import Feed
from etch_core.training.run import train_network
from tests.etch_core.networks.paper.frames import true_row
from tests.etch_core.networks.paper.plain import plain_forward

app = cyclopts.App(help=__doc__)
_DRESS4D_SAMPLES = 30 * 59_000


@app.command
@torch.inference_mode()
def speed(repeats: int = 2) -> None:
    """Full-size inference in CPU seconds, against the plain version. With a GPU, also its agreement with the CPU."""
    network, points = _network(None), centred(true_row(0).points)
    network.predict(points[:300])
    results: dict[str, Any] = {}
    ways: dict[str, Callable[[], object]] = {
        "plain": lambda: plain_forward(network, points),
        "markers": lambda: network.predict(points),
        "every point": lambda: _everything(network, points),
    }
    for name in ("markers", "every point", "plain"):
        times = []
        for _ in range(repeats):
            start = time.process_time()
            results[name] = ways[name]()
            times.append(time.process_time() - start)
        print(f"{name}: {min(times):.2f} s, peak memory so far {_peak_gb():.1f} GB", flush=True)
    print("Against plain:", _differences(results["every point"], results["plain"]))
    if torch.cuda.is_available():
        print("GPU against CPU:", _differences(_everything(network.cuda(), points), results["every point"]))


@app.command
def training(size: SizeName = "full", samples: int = 3, device: Device = "auto") -> None:
    """Steps of the real loop, timed from the end of the first. On a GPU, give a few hundred samples."""
    marks, on_gpu = [], choose_device(device) == "cuda"
    clock = time.perf_counter if on_gpu else time.process_time
    train_network(
        [_feed([true_row(0)])],
        start=None,
        samples=samples,
        paper=PaperDesign(size),
        device=device,
        on_progress=lambda point: marks.append((point.samples, clock())),
    )
    rate = (marks[-1][0] - marks[0][0]) / (marks[-1][1] - marks[0][1])
    peak_gb = torch.cuda.max_memory_allocated() / 1e9 if on_gpu else _peak_gb()
    days = _DRESS4D_SAMPLES / rate / 86_400
    print(f"{rate:.3g} samples/s, peak memory {peak_gb:.1f} GB; 30 epochs of 4D-Dress would take {days:.2f} days")


@app.command
@torch.inference_mode()
def equivariance(weights: Path | None = None, points: int = 5000, turns: int = 60) -> None:
    """Of every point, at inference. Only a trained network says much about arbitrary rotations."""
    network, encoded = _network(weights), []
    network.encoder.register_forward_hook(lambda _, __, features: encoded.append(features.numpy()))
    cloud = true_row(0).points[: min(points, network.size.points)]

    def run(rotation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        turned_back = _everything(network, centred(cloud @ rotation.T))[-1].numpy() @ rotation
        return encoded.pop()[:, index_of(rotation @ rotations())], turned_back

    features, vectors = run(np.eye(3))
    errors = [[abs(f - features).max(), abs(v - vectors).max()] for f, v in map(run, rotations()[-turns:])]
    print("{} of the 60 rotations, worst: features {:.1e}, directions {:.1e}".format(turns, *np.max(errors, axis=0)))
    if weights:
        degrees = [direction_error_deg(run(turn)[1], vectors) or 0 for turn in Rotation.random(8, rng=0).as_matrix()]
        print(f"8 random rotations: directions differ by {np.mean(degrees):.1f} degrees on average")


@app.command
def floor(frames: int = 8) -> None:
    """The vote on perfect targets."""
    errors_mm = []
    for row in map(true_row, range(frames)):
        assert row.truth
        ballot = Ballot.of(row.truth.label, row.truth.confidence)
        errors_mm.append(_error_mm(ballot.markers((row.points + row.truth.tightness)[ballot.voters]).positions, row))
    print(f"Marker error {np.mean(errors_mm):.1f} mm; by frame {np.round(errors_mm, 1)}")


@app.command
def overfit(size: SizeName = "narrow", samples: int = 1000, frames: int = 8, out: Path | None = None) -> None:
    """Scores a network on the frames that it was trained on."""
    rows, start = [true_row(person) for person in range(frames)], time.process_time()
    weights = train_network([_feed(rows)], start=None, samples=samples, paper=PaperDesign(size)).weights
    minutes, network = (time.process_time() - start) / 60, load_network(weights)
    markers = [network.predict(row.points).markers.positions for row in rows]
    errors_mm = [_error_mm(*pair) for pair in zip(markers, rows, strict=True)]
    print(f"Markers that got no vote, and are in no mean: {np.isnan(markers).any(axis=2).sum()} in all")
    print(f"{minutes:.1f} CPU minutes: marker error {np.mean(errors_mm):.1f} mm; by frame {np.round(errors_mm, 1)}")
    if out:
        out.write_bytes(weights)


def _network(weights: Path | None) -> PaperNetwork:
    torch.manual_seed(0)
    network = load_network(weights.read_bytes()) if weights else PaperNetwork(PaperDesign())
    assert isinstance(network, PaperNetwork)
    return network.eval()


def _everything(network: PaperNetwork, points: np.ndarray) -> list[torch.Tensor]:
    outputs = network(points[None])
    parts = torch.split(torch.arange(len(points), device=outputs.magnitude.device), 128)
    return [outputs.magnitude, outputs.correspondence, outputs.confidence, torch.cat([*map(outputs.directions, parts)])]


def _differences(ours: list[torch.Tensor], theirs: list[torch.Tensor]) -> str:
    names = ("magnitude", "logits", "confidence", "direction")
    gaps = {name: (a.cpu() - b).abs() for name, a, b in zip(names, ours, theirs, strict=True)}
    return ", ".join(f"{name} median {gap.median():.0e}, worst {gap.max():.0e}" for name, gap in gaps.items())


def _feed(rows: list[Row]) -> Feed:
    return Feed(1, [lambda: to_table(rows)], frames=[len(rows)])


def _error_mm(markers: np.ndarray, row: Row) -> float:
    assert row.truth
    return 1000 * float(np.nanmean(lengths(markers - row.truth.markers)))


def _peak_gb() -> float:
    """As Linux counts it."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


if __name__ == "__main__":
    torch.set_num_threads(1)
    app()
