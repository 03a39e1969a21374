"""How far a training has come: its curve, and checkpoints to resume from."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Protocol

import safetensors.torch
import torch
from torch import nn

from etch_core.training.optimiser import Optimiser


@dataclass(frozen=True)
class CurvePoint:
    """Means over the training batches since the last point."""

    step: int
    samples: int
    seconds: float
    loss: float
    coarse_error_m: float
    refined_error_m: float


class Checkpoints(Protocol):
    """Keeps the newest checkpoint of one training."""

    def load(self) -> bytes | None: ...

    def save(self, step: int, checkpoint: bytes) -> None: ...


def pack(network: nn.Module, optimiser: Optimiser, curve: Sequence[CurvePoint]) -> bytes:
    parts = {"network": network.state_dict(), "optimiser": optimiser.state()}
    tensors = {f"{part}/{name}": value.cpu().contiguous() for part in parts for name, value in parts[part].items()}
    return safetensors.torch.save(tensors | {"curve": torch.tensor(list(map(astuple, curve)), dtype=torch.float64)})


def unpack(checkpoint: bytes, network: nn.Module, optimiser: Optimiser) -> list[CurvePoint]:
    """Restores the network and the optimiser. The curve's last point is where the checkpoint was taken."""
    tensors = safetensors.torch.load(checkpoint)

    def part(prefix: str) -> dict[str, torch.Tensor]:
        return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}

    network.load_state_dict(part("network/"))
    optimiser.restore(part("optimiser/"))
    return [CurvePoint(int(step), int(samples), *rest) for step, samples, *rest in tensors["curve"].tolist()]
