"""Attention among places in space, in which each head prefers its own range."""

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

HEADS = 4


class SpatialTransformer(nn.Module):
    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(_Block(width) for _ in range(layers))
        self.norm = nn.LayerNorm(width)
        self.falloff_per_m: Tensor
        self.register_buffer("falloff_per_m", torch.tensor([0.0, 2.5, 7.0, 16.0]).view(HEADS, 1, 1))

    def forward(
        self, tokens: Float[Tensor, "batch tokens width"], places: Float[Tensor, "batch tokens 3"]
    ) -> Float[Tensor, "batch tokens width"]:
        with torch.autocast(places.device.type, enabled=False):
            distance_m = torch.cdist(places, places)
        bias = distance_m[:, None].to(tokens.dtype) * -self.falloff_per_m.to(tokens.dtype)
        tokens = tokens.float()
        for block in self.blocks:
            tokens = block(tokens, bias)
        normed: Tensor = self.norm(tokens)
        return normed


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention_norm, self.mix_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query_key_value = nn.Linear(width, 3 * width, bias=False)
        self.attended = nn.Linear(width, width, bias=False)
        self.expand, self.contract = nn.Linear(width, 3 * width), nn.Linear(3 * width, width, bias=False)
        nn.init.zeros_(self.attended.weight)
        nn.init.zeros_(self.contract.weight)

    def forward(
        self, tokens: Float[Tensor, "batch tokens width"], bias: Float[Tensor, "batch heads tokens tokens"]
    ) -> Float[Tensor, "batch tokens width"]:
        heads = self.query_key_value(self.attention_norm(tokens)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        query, key, value = heads.flatten(1, 2).unbind()
        # Spelled out, because on a CPU torch's fused attention takes several times as long to train at this size.
        weights = torch.baddbmm(bias.flatten(0, 1), query, key.mT, alpha=query.shape[-1] ** -0.5).softmax(dim=-1)
        attended = (weights @ value).unflatten(0, (-1, HEADS))
        tokens = tokens + self.attended(attended.transpose(1, 2).flatten(2))
        return tokens + self.contract(functional.relu(self.expand(self.mix_norm(tokens))).square())  # type: ignore[no-any-return]


def waves(places: Float[Tensor, "*batch 3"]) -> Float[Tensor, "*batch 21"]:
    """A position in metres, with sines and cosines that tell nearby ones apart."""
    phases = torch.cat([3 * places, 7 * places, 16 * places], dim=-1)
    return torch.cat([2 * places, phases.sin(), phases.cos()], dim=-1)
