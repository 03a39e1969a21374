"""The paper's network step by step, with nothing merged or skipped. The oracle for the quick one."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from etch_core.networks.paper.icosahedron import kernel_points, near_rotations, rotations
from etch_core.networks.paper.neighbourhoods import find_neighbourhoods


def plain_forward(network, points) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Magnitude, label logits, confidence and direction for every point of one cloud, with the network's weights."""
    near = find_neighbourhoods(points[None], network.size, next(network.parameters()))
    features = near.points.new_ones(len(points), 60, 1)
    for layer, ball in zip(network.encoder.layers, near.balls, strict=True):
        features = _separable(layer, features, ball, network.size.kernel_points)
    weights = 1 / (near.from_encoder.offsets.to(features).square().sum(dim=2) + 1e-8)
    equivariant = torch.einsum("pn,pnac->pac", weights / weights.sum(1, True), features[near.from_encoder.index])
    inputs = torch.cat([near.points, equivariant.mean(dim=1)], dim=1)

    labelled, head = network.label_trunk(inputs, near), network.confidence
    logits = network.label(labelled)
    each = (head.hidden(labelled).relu().unflatten(1, (86, -1)) * head.output.weight).sum(dim=2) + head.output.bias
    magnitude = network.magnitude(network.magnitude_trunk(inputs, near))[:, 0]
    return magnitude, logits, (each * logits.softmax(dim=1)).sum(dim=1), _direction(network.direction, equivariant)


def plain_vote(inner, label, confidence):
    markers = np.full((86, 3), np.nan)
    for marker in np.unique(label):
        own = np.flatnonzero(label == marker)
        best = own[np.argsort(-confidence[own], kind="stable")[:3]]
        markers[marker] = np.average(inner[best], axis=0, weights=confidence[best].astype(np.float64) ** 20)
    return markers


def plain_rotation(matrices):
    left, _, right = torch.linalg.svd(matrices)
    signs = torch.ones_like(matrices[:, 0])
    signs[:, 2] = torch.linalg.det(left @ right).detach()
    return left @ torch.diag_embed(signs) @ right


def _separable(layer, features, ball, kernel_size):
    kernels = np.einsum("aij,kj->aki", rotations(), 0.7 * layer.radius_m * kernel_points(kernel_size))
    kernels = features.new_tensor(kernels)
    offsets = ball.offsets.to(features)
    squares = sum((offsets[:, None, None, :, axis] - kernels[:, :, None, axis]) ** 2 for axis in range(3))
    weights = (1 - squares / (layer.radius_m**2 / 2)).relu()
    spatial = _normalised(layer.spatial(torch.einsum("pakn,pnac->pakc", weights, features[ball.index]).flatten(2)))
    output = _normalised(layer.rotational(spatial[:, near_rotations().T].flatten(2)))
    return output + _normalised(layer.skip(features[: len(output)])) if layer.skip else output


def _normalised(features):
    return functional.leaky_relu(functional.instance_norm(features.permute(2, 0, 1)[None])[0].permute(1, 2, 0))


def _direction(head, features):
    features = _attend(head.second, features + _attend(head.first, features))
    weights = head.weigh(head.output(head.hidden(features).relu()))
    return plain_rotation((weights[..., None] * features.new_tensor(rotations())).sum(dim=1))[:, :, 2]


def _attend(layer, features):
    maps = layer.query, layer.key, layer.value
    query, key, value = (linear(features).unflatten(2, (layer.heads, -1)).transpose(1, 2) for linear in maps)
    attention = (query @ key.mT / query.shape[-1] ** 0.5).softmax(dim=-1)
    return layer.combine((attention @ value).transpose(1, 2).flatten(2))
