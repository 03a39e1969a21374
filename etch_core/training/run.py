"""From datasets to weights."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from etch_core.errors import InputError
from etch_core.networks.device import Device, choose_device
from etch_core.networks.fast.network import FastNetwork, FastSize
from etch_core.networks.weights import load_network, save_network
from etch_core.training.examples import Feed, Mixture, ShardSupply, Supply
from etch_core.training.loop import FINE_TUNING_RATE, LEARNING_RATE, Schedule, optimise
from etch_core.training.parallel import Team, lead_team
from etch_core.training.progress import Checkpoints, CurvePoint

REPLAY_SHARE = 0.5


@dataclass(frozen=True)
class TrainingResult:
    weights: bytes
    curve: Sequence[CurvePoint]
    device: str


def train_network(
    feeds: Sequence[Feed],
    *,
    start: bytes | None,
    minutes: float,
    seed: int = 0,
    replay: Supply | None = None,
    device: Device = "auto",
    processes: int = 1,
    checkpoints: Checkpoints | None = None,
    on_progress: Callable[[CurvePoint], None] = lambda _: None,
) -> TrainingResult:
    """From scratch, or from the weights `start`; or from where `checkpoints` says that this training was stopped.

    Half the draws come from `replay`, against forgetting. Each of `processes` takes one GPU, and a batch of its own.
    """
    if not 0 < minutes < math.inf:
        raise InputError(f"Cannot train for {minutes} minutes: give a time above zero.")
    device_type = choose_device(device)
    if device_type == "cuda" and processes > torch.cuda.device_count():
        raise InputError(f"{processes} processes need a GPU each, and there are {torch.cuda.device_count()}.")
    schedule = Schedule(LEARNING_RATE if start is None else FINE_TUNING_RATE, minutes, seed)
    if start is None:
        torch.manual_seed(seed)
        start = save_network(FastNetwork(FastSize()))
    train = partial(_train, start, mix(feeds, replay), schedule, checkpoints.load() if checkpoints else None)
    with lead_team(device_type, processes, train) as team:
        return train(team, checkpoints, on_progress)


def mix(feeds: Sequence[Feed], replay: Supply | None) -> Mixture:
    weights = np.array([feed.weight for feed in feeds], float)
    if not (len(weights) and np.isfinite(weights).all() and (weights > 0).all()):
        raise InputError(f"Training needs datasets with weights above zero, and got the weights {weights.tolist()}.")
    datasets = Mixture([ShardSupply(feed) for feed in feeds], (weights / weights.sum()).tolist())
    return datasets if replay is None else Mixture([datasets, replay], [1 - REPLAY_SHARE, REPLAY_SHARE])


def _train(
    start: bytes,
    supply: Supply,
    schedule: Schedule,
    resume: bytes | None,
    team: Team,
    checkpoints: Checkpoints | None = None,
    on_progress: Callable[[CurvePoint], None] = lambda _: None,
) -> TrainingResult:
    network = load_network(start)
    curve = optimise(
        network, supply.draw, schedule, team, resume=resume, checkpoints=checkpoints, on_progress=on_progress
    )
    return TrainingResult(save_network(network), curve, team.device_type)
