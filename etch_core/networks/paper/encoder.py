"""The EPN encoder. Turning the cloud by one of the 60 rotations permutes the features' first axis, and nothing else.

The authors' linear maps have biases, and their first layer a skip from its constant input. Normalisation turns each of
these into zero, so they are left out.
"""

from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional

from etch_core.networks.paper.design import EncoderLayer, Size
from etch_core.networks.paper.icosahedron import NEAR_ROTATIONS, ROTATIONS, kernel_points, near_rotations, rotations
from etch_core.networks.paper.neighbourhoods import Group, Neighbourhoods
from etch_core.networks.paper.precision import exact_dtype

Features = Float[Tensor, "60 points channels"]
KERNEL_REACH = 0.7
_EPSILON = 1e-5
# The kernel weights of all rotations would take 2.1 GB. This many numbers of them exist at a time.
_WEIGHTS_AT_ONCE = {"cpu": 1 << 18, "cuda": 1 << 26}


class Encoder(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        inputs = [1, *(layer.channels for layer in size.encoder)]
        self.layers = nn.ModuleList(
            SeparableConvolution(channels, layer, size.kernel_points)
            for channels, layer in zip(inputs, size.encoder, strict=False)
        )

    def forward(self, near: Neighbourhoods) -> Float[Tensor, "kept 60 channels"]:
        encoded = []
        for cloud in range(near.clouds):
            features = None
            for layer, ball in zip(self.layers, near.balls, strict=True):
                index, offsets = ball.index.chunk(near.clouds)[cloud], ball.offsets.chunk(near.clouds)[cloud]
                first = 0 if features is None else cloud * features.shape[1]
                features = layer(features, Group(index - first, offsets))
            assert features is not None
            encoded.append(features.transpose(0, 1))
        return torch.cat(encoded).contiguous()


class SeparableConvolution(nn.Module):
    """Over space, then over rotations."""

    kernel: Float[Tensor, "60 5 kernel_points"]
    near: Int[Tensor, "12 60"]

    def __init__(self, inputs: int, layer: EncoderLayer, kernel_size: int) -> None:
        super().__init__()
        self.radius_m = layer.radius_m
        self.spatial = nn.Linear(kernel_size * inputs, layer.channels, bias=False)
        self.rotational = nn.Linear(NEAR_ROTATIONS * layer.channels, layer.channels, bias=False)
        self.skip = nn.Linear(inputs, layer.channels, bias=False) if inputs > 1 else None
        # In radii, a neighbour at u has the weight 1 - 2 |u - k|^2, which is linear in (u, |u|^2, 1).
        turned = torch.from_numpy(rotations() @ (KERNEL_REACH * kernel_points(kernel_size)).T)
        squares = turned.square().sum(dim=1, keepdim=True)
        kernel = torch.cat([4 * turned, torch.full_like(squares, -2), 1 - 2 * squares], dim=1)
        self.register_buffer("kernel", kernel, persistent=False)
        self.register_buffer("near", torch.tensor(near_rotations()), persistent=False)

    def forward(self, features: Features | None, ball: Group) -> Features:
        """No features stand for the constant 1. The points that are kept come first among those that are read."""
        spatial = _normalised(self._over_space(features, ball))
        weights = torch.unflatten(self.rotational.weight, 1, (NEAR_ROTATIONS, -1)).permute(1, 2, 0).contiguous()
        output = _normalised(_OverRotations.apply(spatial, weights, self.near))  # type: ignore[no-untyped-call]
        if self.skip is None or features is None:
            return output
        return output + _normalised(self.skip(features[:, : len(ball.index)]))

    def _over_space(self, features: Features | None, ball: Group) -> Features:
        (points, neighbours), kernel_size = ball.index.shape, self.kernel.shape[2]
        exact, usual = exact_dtype(self.spatial.weight), self.spatial.weight.dtype
        places = ball.offsets.flatten(0, 1).to(exact) / self.radius_m
        lifted = torch.cat([places, places.square().sum(dim=1, keepdim=True), torch.ones_like(places[:, :1])], dim=1)
        at_once = min(ROTATIONS, max(1, _WEIGHTS_AT_ONCE[places.device.type] // (len(places) * kernel_size)))
        kernels = self.kernel.to(exact).split(at_once)  # type: ignore[no-untyped-call]
        if features is None:
            by_rank = lifted.view(points, neighbours, 5).permute(2, 1, 0).flatten(1)
            sums = [
                (kernel.mT.flatten(0, 1) @ by_rank).to(usual).relu_().view(-1, neighbours, points).sum(dim=1)
                for kernel in kernels
            ]
            return torch.cat(sums).view(ROTATIONS, kernel_size, points).mT @ self.spatial.weight.T
        sources = features.shape[1] * torch.arange(at_once, device=places.device)[:, None] + ball.index.flatten()
        outputs = []
        for kernel, some in zip(kernels, features.split(at_once), strict=True):  # type: ignore[no-untyped-call]
            weights = torch.bmm(lifted.expand(len(kernel), -1, -1), kernel).to(usual)
            weights = weights.relu_().view(-1, neighbours, kernel_size)
            gathered = some.flatten(0, 1).index_select(0, sources[: len(kernel)].flatten())
            outputs.append(self.spatial((weights.mT @ gathered.view(len(weights), neighbours, -1)).flatten(1)))
        return torch.cat(outputs).view(ROTATIONS, points, -1)


class _OverRotations(torch.autograd.Function):
    """Adds up the twelve neighbours one by one, where autograd would keep a copy of the features for each."""

    @staticmethod
    def forward(
        ctx: Any, features: Features, weights: Float[Tensor, "12 in out"], near: Int[Tensor, "12 60"]
    ) -> Tensor:
        ctx.save_for_backward(features, weights, near)
        output, moved = torch.zeros_like(features), torch.empty_like(features)
        for order, weight in zip(near, weights, strict=True):
            output.flatten(0, 1).addmm_(torch.index_select(features, 0, order, out=moved).flatten(0, 1), weight)
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        (features, weights, near), gradient = ctx.saved_tensors, gradients[0].contiguous()
        by_features, moved, by_weights = torch.zeros_like(features), torch.empty_like(features), []
        for order, weight in zip(near.argsort(dim=1), weights, strict=True):
            rows = torch.index_select(gradient, 0, order, out=moved).flatten(0, 1)
            by_features.flatten(0, 1).addmm_(rows, weight.T)
            by_weights.append(features.flatten(0, 1).T @ rows)
        return by_features, torch.stack(by_weights), None


def _normalised(features: Features) -> Features:
    """Instance normalisation over points and rotations, then leaky ReLU."""
    if torch.is_grad_enabled():
        rows = functional.batch_norm(features.flatten(0, 1), None, None, training=True, eps=_EPSILON)
        return functional.leaky_relu_(rows).view(features.shape)

    def mean(values: Features) -> Float[Tensor, "channels"]:
        return values.mean(dim=1).double().mean(dim=0).to(values)

    centred = features - mean(features)
    return functional.leaky_relu_(centred.mul_((mean(centred.square()) + _EPSILON).rsqrt()))
