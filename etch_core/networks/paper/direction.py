"""The direction head: attention over a point's 60 rotations weights them, and their mean turns +Z."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from etch_core.networks.paper.icosahedron import rotations
from etch_core.networks.paper.precision import exact_dtype

# The projection jumps where two signed singular values add up to zero. Nearer than this, its slope is capped.
_SMALLEST_GAP = 1e-3


class DirectionHead(nn.Module):
    rotations: Float[Tensor, "60 9"]

    def __init__(self, channels: int, heads: int, width: int) -> None:
        super().__init__()
        self.first, self.second = (
            RotationAttention(channels, heads, channels),
            RotationAttention(channels, heads, width),
        )
        self.hidden, self.output, self.weigh = nn.Linear(width, width), nn.Linear(width, width), nn.Linear(width, 1)
        self.register_buffer("rotations", torch.tensor(rotations()).flatten(1), persistent=False)

    def forward(self, features: Float[Tensor, "points 60 channels"]) -> Float[Tensor, "points 3"]:
        tokens = features.to(exact_dtype(features))
        tokens = tokens + _linear(self.first(tokens), self.first.combine.weight, self.first.combine.bias)
        hidden = _linear(self.second(tokens), *_merged(self.second.combine, self.hidden)).relu_()
        weights = _linear(hidden, _merged(self.output, self.weigh)[0])[..., 0]
        # The 60 rotations add up to zero, so what the weights share, such as their bias, is only rounding error.
        weights = weights - weights.mean(dim=1, keepdim=True)
        return nearest_rotation((weights @ self.rotations.to(weights)).view(-1, 3, 3))[:, :, 2].to(features)


class RotationAttention(nn.Module):
    """Stops short of `combine`, so that the caller can merge it with the map that follows."""

    def __init__(self, channels: int, heads: int, outputs: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value = (nn.Linear(channels, channels, bias=False) for _ in range(3))
        self.combine = nn.Linear(channels, outputs)

    def forward(self, features: Float[Tensor, "points 60 channels"]) -> Float[Tensor, "points 60 channels"]:
        together = _linear(features, torch.cat([self.query.weight, self.key.weight, self.value.weight]))
        query, key, value = torch.unflatten(together, 2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        return functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)


def _linear(inputs: Tensor, *weight_and_bias: Tensor) -> Tensor:
    return functional.linear(inputs, *(parameter.to(inputs) for parameter in weight_and_bias))


def _merged(first: nn.Linear, second: nn.Linear) -> tuple[Tensor, Tensor]:
    return second.weight @ first.weight, second(first.bias)


def nearest_rotation(matrices: Float[Tensor, "*batch 3 3"]) -> Float[Tensor, "*batch 3 3"]:
    rotation: Tensor = _NearestRotation.apply(matrices)  # type: ignore[no-untyped-call]
    return rotation


class _NearestRotation(torch.autograd.Function):
    """The gradient of an SVD divides by differences of singular values, which are zero for a perfect rotation.

    That of the rotation itself divides only by their sums.
    """

    @staticmethod
    def forward(ctx: Any, matrices: Float[Tensor, "*batch 3 3"]) -> Tensor:
        # NaN would raise here. It is put back, for the training loop to report.
        left, values, right = torch.linalg.svd(matrices.nan_to_num())
        sign = torch.linalg.det(left @ right).sign()
        left[..., 2] *= sign[..., None]
        values[..., 2] *= sign
        ctx.save_for_backward(left, values, right)
        return torch.as_tensor(left @ right + 0 * matrices)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        left, values, right = ctx.saved_tensors
        local = left.mT @ gradients[0] @ right.mT
        gaps = torch.maximum(values[..., :, None] + values[..., None, :], _SMALLEST_GAP * values[..., :1, None] + 1e-8)
        return torch.as_tensor(left @ ((local - local.mT) / gaps) @ right)
