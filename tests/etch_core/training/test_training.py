import hashlib
import subprocess
import sys
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import psutil
import pytest
import safetensors.torch
import torch

from etch_core.body.model import open_body
from etch_core.datasets.rows import Row, Truth, to_table
from etch_core.datasets.synthetic.people import dressed_person
from etch_core.datasets.synthetic.stream import generate_example
from etch_core.errors import InputError
from etch_core.mesh import SurfacePoints, faces_hash, lengths
from etch_core.networks.fast.network import FastNetwork, FastSize
from etch_core.networks.weights import load_network, save_network, shipped_weights
from etch_core.scans.sampling import sample_points
from etch_core.store.checkpoints import StoredCheckpoints
from etch_core.targets.ground_truth import ground_truth
from etch_core.training import examples, loop, run
from etch_core.training.examples import Feed, ShardSupply, examples_of
from etch_core.training.fast import BATCH
from etch_core.training.muon import Muon
from etch_core.training.parallel import Team, lead_team
from etch_core.training.spoiling import NO_LABEL, spoil


@cache
def row(seed):
    frame, rng = dressed_person(seed), np.random.default_rng(0)
    body, points = frame.body, sample_points(frame.scan, 1000, rng).points
    field = ground_truth(frame.scan, body.mesh, body.marker_vertices, points, rng)
    shape = (body.mesh.vertices[body.marker_vertices], body.joints, body.mesh.vertices, faces_hash(body.mesh.faces))
    truth = Truth(field.tightness, field.label, field.confidence, field.nearest_vertex, *shape, None, None, None)
    return Row("f", "train", "s", "q", 0, 30.0, "", "neutral", (), "", "", "", np.zeros(3), points, None, truth)


def shard():
    return to_table([row(0)])


@pytest.fixture
def steps(monkeypatch):
    """Makes each step take one second of the training clock, so that `minutes` counts steps."""
    ticks = iter(range(10**6))
    monkeypatch.setattr(loop, "time", type("Clock", (), {"monotonic": staticmethod(lambda: next(ticks))}))
    return lambda count: count / 60


def small_network():
    torch.manual_seed(0)
    return FastNetwork(FastSize(width=32, coarse_layers=1, refiner_layers=1))


def train_small(minutes, network=None, **options):
    start = save_network(network or small_network())
    return run.train_network([Feed(1, [shard])], start=start, minutes=minutes, **options)


def test_a_small_network_learns_from_scratch(steps):
    supply = ShardSupply(Feed(1, [shard]))

    curve = loop.optimise(small_network(), supply.draw, loop.Schedule(0.05, steps(50)), Team())

    assert curve[-1].scores["coarse_error_m"] < 0.6 * curve[0].scores["coarse_error_m"]
    assert curve[-1].loss < 0.5 * curve[0].loss


def test_fine_tuning_from_shards_of_an_unknown_body_changes_both_stages(steps):
    foreign = replace(row(0), truth=replace(row(0).truth, faces_hash="another mesh"))

    result = run.train_network([Feed(1, [lambda: to_table([foreign])])], start=shipped_weights(), minutes=steps(2))

    before, after = load_network(shipped_weights()), load_network(result.weights)
    assert all(parameter.isfinite().all() for parameter in after.parameters())
    assert not torch.equal(before.coarse.offsets.weight, after.coarse.offsets.weight)
    assert not torch.equal(before.refiner.head.weight, after.refiner.head.weight)


def test_a_stopped_training_goes_on_from_its_checkpoint(steps, store):
    checkpoints, before, after = StoredCheckpoints(store, "0" * 32), [], []

    def stop_at_three(point):
        before.append(point)
        if point.step == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_small(steps(5), checkpoints=checkpoints, on_progress=stop_at_three)
    result = train_small(steps(5), checkpoints=checkpoints, on_progress=after.append)

    assert [point.step for point in after] == [4, 5]
    assert result.curve == before + after
    assert len(store.list("checkpoints")) == 1
    assert safetensors.torch.load(checkpoints.load())["optimiser/adam.0.step"] == 5
    again = train_small(steps(5), checkpoints=checkpoints, on_progress=pytest.fail)
    assert again.weights == result.weights


def test_a_damaged_checkpoint_is_passed_over(store):
    checkpoints = StoredCheckpoints(store, "0" * 32)
    checkpoints.save(1, b"whole")
    assert checkpoints.load() == b"whole"

    Path(store.locate(*store.list("checkpoints"))).write_bytes(b"whol")

    assert checkpoints.load() is None


@pytest.mark.parametrize("stage", ["coarse", "refiner"])
def test_a_loss_that_is_not_finite_stops_it(steps, stage):
    network = small_network()
    getattr(network, stage).embed_place.bias.data[0] = np.nan

    with pytest.raises(InputError, match="step 1, because the loss is not finite"):
        train_small(steps(5), network)


def train_and_save(folder, team):
    network, supply = small_network(), ShardSupply(Feed(1, [shard]))
    drawn = []

    def draw(rng):
        drawn.append(rng.random())
        return supply.draw(rng)

    curve = loop.optimise(network, draw, loop.Schedule(0.05, 0.005), team)
    (folder / str(team.rank)).write_text(f"{drawn[0]} {hashlib.sha256(save_network(network)).hexdigest()}")
    return curve


def test_two_processes_see_different_batches_and_end_with_the_same_weights(tmp_path):
    with lead_team("cpu", 2, partial(train_and_save, tmp_path)) as team:
        listening = [c.laddr.ip for c in psutil.Process().net_connections() if c.status == psutil.CONN_LISTEN]
        curve = train_and_save(tmp_path, team)

    (first_draw, first_weights), (second_draw, second_weights) = ((tmp_path / n).read_text().split() for n in "01")
    assert first_draw != second_draw
    assert first_weights == second_weights != hashlib.sha256(save_network(small_network())).hexdigest()
    assert curve[-1].samples == 2 * BATCH * curve[-1].step
    assert set(listening) == {"127.0.0.1"}


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_gpu_that_is_not_there_is_an_error():
    with pytest.raises(InputError, match="finds none here"):
        train_small(1, device="cuda")


def test_feeds_and_replay_are_drawn_by_their_weights(monkeypatch):
    class Replay:
        def draw(self, rng):
            return 2

    monkeypatch.setattr(examples, "examples_of", lambda shard, _: [shard])
    supply, rng = run.mix([Feed(1, [lambda: 0]), Feed(3, [lambda: 1])], Replay()), np.random.default_rng(0)

    np.testing.assert_allclose(
        np.bincount([supply.draw(rng) for _ in range(2000)]) / 2000, [1 / 8, 3 / 8, 0.5], atol=0.03
    )


def test_the_landmarks_to_learn_are_those_of_the_datasets_own_model():
    other = replace(open_body(), faces=open_body().faces[::-1], landmarks=SurfacePoints.at_vertices(np.arange(128)))
    table = to_table([replace(row(0), truth=replace(row(0).truth, faces_hash=faces_hash(other.faces)))])
    centre = row(0).points.mean(axis=0)

    (known,), (unknown,) = examples_of(table, [other]), examples_of(table)

    np.testing.assert_allclose(known.landmarks + centre, row(0).truth.body_vertices[:128], atol=1e-5)
    np.testing.assert_allclose(unknown.landmarks[:86] + centre, row(0).truth.markers, atol=1e-5)
    assert np.isnan(unknown.landmarks[86:]).all()


def test_a_large_dataset_streams_through_a_bounded_window(monkeypatch):
    reads = []
    monkeypatch.setattr(examples, "WINDOW_FRAMES", 20)
    monkeypatch.setattr(examples, "examples_of", lambda shard, _: reads.append(shard) or [shard] * 10)
    supply, rng = ShardSupply(Feed(1, [lambda shard=shard: shard for shard in range(30)])), np.random.default_rng(0)

    supply.draw(rng)
    assert len(reads) == 3
    assert len({supply.draw(rng) for _ in range(900)}) == 30
    assert 90 <= len(reads) <= 95


@pytest.mark.parametrize("shards", [[], [lambda: to_table([replace(row(0), truth=None)])]], ids=["none", "no truth"])
def test_nothing_to_learn_from_is_an_error(shards):
    with pytest.raises(InputError, match="nothing to learn"):
        ShardSupply(Feed(1, shards)).draw(np.random.default_rng(0))


def test_spoiling_keeps_points_labels_and_landmarks_together():
    rng = np.random.default_rng(0)
    example = generate_example(rng)
    example = replace(example, points=example.landmarks[example.label] + 0.04 * example.normals)

    for spoiled in (spoil(example, rng) for _ in range(60)):
        own = spoiled.label != NO_LABEL
        apart_m = lengths(spoiled.landmarks[spoiled.label[own]] - spoiled.points[own])
        assert np.median(apart_m) == pytest.approx(0.04, rel=0.3)


def test_muon_agrees_with_torchs():
    torch.manual_seed(0)
    ours = [torch.randn(shape, requires_grad=True) for shape in ((64, 32), (32, 64), (32, 64))]
    theirs = [matrix.detach().clone().requires_grad_() for matrix in ours]
    muon, reference = Muon(ours, torch.float32), torch.optim.Muon(theirs, 0.1, 0.05, adjust_lr_fn="match_rms_adamw")

    for _ in range(3):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        muon.step(0.1)
        reference.step()

    torch.testing.assert_close(ours, theirs, atol=0.005, rtol=0)


def test_training_imports_no_geometry_library():
    code = "import sys, etch_core.training.run; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())

    assert not loaded & {"trimesh", "embreex", "igl", "smplx", "PIL", "pydantic", "prefect", "dask"}
