"""The second stage: each landmark of a fitted body looks at the scan around it, in its body part's frame, and moves.

It sees nothing that depends on where the scan is or how it is turned.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from etch_core.body.model import BodyParameters, landmark_joints, open_body
from etch_core.fitting.markers import MarkerEstimates
from etch_core.fitting.rig import landmark_rig, pose_batch
from etch_core.fitting.solver import BODY
from etch_core.mesh import unit
from etch_core.networks.fast.attention import SpatialTransformer, waves
from etch_core.networks.fast.patches import PATCH_FEATURES, Rows, describe_patches

# Points used and cell size, for the close look and for the wide one.
_LOOKS = ((5000, 0.03), (1024, 0.085))


@dataclass(frozen=True, eq=False)
class RefinerViews:
    landmarks: Float[np.ndarray, "views landmarks 3"]
    axes: Float[np.ndarray, "views landmarks 3 3"]
    """Rows: along the limb, around it, and out of the skin."""
    placement: Float[np.ndarray, "views landmarks 12"]
    """The position, then the axes, as seen from the pelvis."""
    features: Float[np.ndarray, "views looks landmarks features"]

    def estimates(
        self, moves: Float[np.ndarray, "views landmarks 3"], log_sigma: Float[np.ndarray, "views landmarks 3"]
    ) -> MarkerEstimates:
        positions = self.landmarks + (moves[..., None, :] @ self.axes)[..., 0, :]
        return MarkerEstimates(positions, self.axes * np.exp(-log_sigma)[..., None])


@cache
def _rest_axes() -> Float[np.ndarray, "landmarks 3 3"]:
    """Each landmark's axes in the rest pose."""
    body = open_body()
    rest = body.landmarks.interpolate(body.template)
    # Normals averaged over a few centimetres do not feel a navel or a nostril.
    nearness = np.exp(-np.square(rest[:, None] - body.template).sum(axis=2) / 0.015**2)
    out = unit(nearness @ body.rest_mesh.vertex_normals())
    limb = np.where(np.abs(rest[:, :1]) > 0.22, np.sign(rest[:, :1]) * [1, 0, 0], [0, -1, 0])
    limb = np.where(np.abs((limb * out).sum(axis=1, keepdims=True)) > 0.85, [0, 0, 1], limb)
    around = unit(np.cross(out, limb))
    return np.stack([np.cross(around, out), around, out], axis=1)


def refiner_views(scans: Sequence[Rows], fits: Sequence[BodyParameters]) -> RefinerViews:
    body, part = open_body(), landmark_joints()
    landmarks, rotations, joints = pose_batch(landmark_rig(body, len(part), len(fits[0].betas), BODY), fits)
    axes = _rest_axes() @ rotations[:, part].swapaxes(2, 3)
    features = np.empty((len(fits), len(_LOOKS), len(part), PATCH_FEATURES), np.float32)
    for view, rows in enumerate(scans):
        for look, (count, cell_m) in enumerate(_LOOKS):
            describe_patches(rows, count, landmarks[view], axes[view], cell_m, features[view, look])
    placement = np.concatenate([(landmarks - joints[:, :1])[:, :, None], axes], axis=2).reshape(len(fits), -1, 3)
    placement = (placement @ rotations[:, 0]).astype(np.float32).reshape(len(fits), -1, 12)
    return RefinerViews(landmarks, axes, placement, features)


class RefinerNetwork(nn.Module):
    def __init__(self, width: int, layers: int, landmarks: int) -> None:
        super().__init__()
        self.embed_looks = nn.ModuleList(nn.Linear(PATCH_FEATURES, width, bias=False) for _ in _LOOKS)
        self.look_bias = nn.Parameter(0.1 * torch.randn(landmarks, len(_LOOKS) * width))
        self.embed = nn.Linear(len(_LOOKS) * width, width, bias=False)
        self.embed_place = nn.Linear(21 + 9, width)
        self.identity = nn.Parameter(0.3 * torch.randn(landmarks, width))
        self.transformer = SpatialTransformer(width, layers)
        self.head = nn.Linear(width, 12)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(
        self, placement: Float[Tensor, "batch landmarks 12"], features: Float[Tensor, "batch looks landmarks features"]
    ) -> tuple[Float[Tensor, "batch landmarks 3"], Float[Tensor, "batch landmarks 3"]]:
        """Each landmark's move, and the log of its sigma, along its own axes."""
        places, axes = placement[..., :3], placement[..., 3:]
        looks = torch.cat([embed(features[:, look]) for look, embed in enumerate(self.embed_looks)], dim=-1)
        tokens = self.embed((looks + self.look_bias.to(looks.dtype)).relu())
        tokens = tokens + self.embed_place(torch.cat([waves(places), axes], dim=-1)) + self.identity.to(tokens.dtype)
        tokens = self.transformer(tokens, places)
        with torch.autocast(tokens.device.type, enabled=False):
            own_move, shared_move, log_sigma, gain = self.head(tokens).chunk(4, dim=-1)
            # Neighbours agree on a move most easily in the frame that they share, which is the pelvis's.
            move = own_move + (torch.unflatten(axes, -1, (3, 3)) * shared_move[..., None, :]).sum(dim=-1)
        return 0.01 * move * (2.5 * torch.tanh(gain[..., :1] / 2.5)).exp(), (log_sigma - 4.5).clamp(-7.5, 0)
