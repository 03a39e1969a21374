"""Muon: momentum, then each weight matrix's update made orthogonal.

Torch's own works on one matrix at a time and always in bfloat16, which a CPU without it runs many times slower.
"""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

_MOMENTUM = 0.95
_WEIGHT_DECAY = 0.05
# Newton-Schulz coefficients that push small singular values up fastest (Jordan et al., 2024).
_QUINTIC = (3.4445, -4.7750, 2.0315)


class Muon:
    def __init__(self, matrices: Sequence[Tensor], dtype: torch.dtype) -> None:
        self._dtype = dtype
        shapes = sorted({tuple(matrix.shape) for matrix in matrices})
        self._groups = [[matrix for matrix in matrices if matrix.shape == shape] for shape in shapes]
        self.momenta = [torch.zeros_like(torch.stack(group)) for group in self._groups]

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Updates are scaled to the size of AdamW's, so one rate serves both."""
        for group, momentum in zip(self._groups, self.momenta, strict=True):
            gradients = torch.stack(
                [torch.zeros_like(matrix) if matrix.grad is None else matrix.grad for matrix in group]
            )
            momentum.lerp_(gradients, 1 - _MOMENTUM)
            updates = _orthogonalised(gradients.lerp_(momentum, _MOMENTUM).to(self._dtype))
            for matrix, update in zip(group, updates, strict=True):
                matrix.mul_(1 - learning_rate * _WEIGHT_DECAY)
                matrix.add_(update, alpha=-learning_rate * 0.2 * max(matrix.shape) ** 0.5)


def _orthogonalised(matrices: Float[Tensor, "matrices rows columns"]) -> Float[Tensor, "matrices rows columns"]:
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT.contiguous()).mT
    linear, cubic, quintic = _QUINTIC
    matrices = matrices / (torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = matrices @ matrices.mT
        matrices = torch.baddbmm(
            matrices, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), matrices, beta=linear
        )
    return matrices
