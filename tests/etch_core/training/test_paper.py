from collections import Counter
from dataclasses import replace
from functools import partial

import pytest
import torch

from etch_core.datasets.rows import to_table
from etch_core.errors import InputError
from etch_core.networks.paper.design import SIZES, PaperDesign
from etch_core.networks.paper.network import PaperNetwork
from etch_core.networks.weights import load_network, save_network
from etch_core.store.checkpoints import StoredCheckpoints
from etch_core.training import loop, passes
from etch_core.training.examples import Feed
from etch_core.training.parallel import Team, lead_team
from etch_core.training.passes import Passes
from etch_core.training.run import train_network
from tests.etch_core.networks.paper.frames import true_row


def shard():
    return to_table([true_row(0, 256)])


FEED = Feed(1, [shard], frames=[1])


@pytest.mark.parametrize(("ablation", "samples"), [(None, 120), ("A", 60), ("C", 60), ("D", 60), ("E", 60)])
def test_every_loss_of_the_small_size_falls(monkeypatch, ablation, samples):
    monkeypatch.setattr(loop, "_WARM_UP_STEPS", 1)

    result = train_network([FEED], start=None, samples=samples, paper=PaperDesign("small", ablation))

    first, last = result.curve[0].scores, result.curve[-1].scores
    assert ("direction_loss" in last, "label_loss" in last) == (ablation != "D", ablation not in ("C", "D"))
    assert all(last[name] < 0.85 * first[name] for name in last), (first, last)
    assert (result.curve[-1].samples, load_network(result.weights).design.ablation) == (samples, ablation)


def test_the_full_size_takes_adams_steps_at_the_published_rate_and_resumes_exactly(monkeypatch, store):
    monkeypatch.setitem(SIZES, "full", SIZES["small"])
    train = partial(train_network, [FEED], start=None, paper=PaperDesign(), seed=3)
    torch.manual_seed(3)
    before, checkpoints = PaperNetwork(PaperDesign()), StoredCheckpoints(store, "0" * 32)

    def stop(point):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(samples=3, checkpoints=checkpoints, on_progress=stop)
    resumed, after_one = train(samples=3, checkpoints=checkpoints), load_network(train(samples=1).weights)

    assert resumed.weights == train(samples=3).weights
    moved = (after_one.label[0].weight - before.label[0].weight).abs().detach()
    assert float(moved.median()) == pytest.approx(1e-4, rel=0.01)


def test_the_narrow_size_learns_on_after_its_norms_freeze(monkeypatch):
    monkeypatch.setattr(loop, "_WARM_UP_STEPS", 1)

    result = train_network([FEED], start=None, samples=20, paper=PaperDesign("narrow"))

    assert load_network(result.weights).label[1].num_batches_tracked == 8
    assert result.curve[-1].loss < result.curve[8].loss


def train_and_save(folder, team):
    torch.manual_seed(0)
    network = PaperNetwork(PaperDesign("narrow"))
    curve = loop.optimise(network, Passes(FEED, 0, team).draw, loop.Schedule(0.01, samples=6), team)
    (folder / str(team.rank)).write_bytes(save_network(network))
    return curve


def test_two_processes_share_the_samples_and_end_with_the_same_network(tmp_path):
    with lead_team("cpu", 2, partial(train_and_save, tmp_path)) as team:
        curve = train_and_save(tmp_path, team)

    first, second = (load_network((tmp_path / rank).read_bytes()).state_dict() for rank in "01")
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    assert (curve[-1].step, curve[-1].samples) == (3, 6)


def test_an_epoch_has_each_frame_once_however_it_is_shared_or_resumed(monkeypatch):
    monkeypatch.setattr(passes, "WINDOW_FRAMES", 7)
    monkeypatch.setattr(passes, "field_examples", lambda frames, _: frames)
    shards = [[(number, index) for index in range(count)] for number, count in enumerate([3, 9, 1, 4, 5, 2])]
    feed = Feed(1, [frames.copy for frames in shards], frames=list(map(len, shards)))

    def drawn(count, before=0, **team):
        supply = Passes(feed, 5, Team(**team), before)
        return [supply.draw(None) for _ in range(count)]

    order = drawn(72)

    assert all(Counter(order[at : at + 24]) == Counter(f for s in shards for f in s) for at in (0, 24, 48))
    assert order[:24] != order[24:48]
    assert drawn(36, size=2, rank=1) == order[1::2]
    assert all(drawn(10, before=before) == order[before : before + 10] for before in range(60))


def test_dense_correspondence_needs_a_known_body_model():
    row = true_row(0, 256)
    table = to_table([replace(row, truth=replace(row.truth, faces_hash="another mesh"))])

    with pytest.raises(InputError, match="--body-model"):
        train_network([replace(FEED, shards=[lambda: table])], start=None, samples=1, paper=PaperDesign("small", "C"))
