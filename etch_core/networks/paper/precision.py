"""Where single precision would break equivariance.

The projection to a rotation magnifies the rounding errors of a few points a thousandfold. So at inference, whatever
rounds differently in a turned cloud is done in double precision: the kernel weights, and the sums over rotations. The
rest, which is most of the arithmetic, then meets all but the same numbers under each of the 60 rotations.
"""

import torch
from torch import Tensor


def exact_dtype(like: Tensor) -> torch.dtype:
    """Training has no use for the exactness, and keeps its speed."""
    return like.dtype if torch.is_grad_enabled() else torch.float64
