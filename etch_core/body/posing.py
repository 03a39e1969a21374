"""Full meshes from parameters, through `smplx`. Torch is imported on first use: planning a run poses nothing."""

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from etch_core.body.model import BodyModel, BodyParameters
from etch_core.mesh import Mesh

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, eq=False)
class PosedBody:
    mesh: Mesh
    joints: Float[np.ndarray, "joints 3"]


def pose_body(model: BodyModel, parameters: BodyParameters) -> PosedBody:
    """Betas that the parameters leave out are zero."""
    import torch
    from smplx.lbs import lbs

    betas = torch.tensor(parameters.betas, dtype=torch.float32)[None]
    pose = torch.tensor(parameters.pose, dtype=torch.float32).reshape(1, -1)
    vertices, joints = lbs(betas, pose, *lbs_tensors(model, len(parameters.betas)))
    # Added in double precision, since a scan may be far from the origin.
    transl = np.asarray(parameters.transl, np.float64)
    return PosedBody(Mesh(vertices[0].numpy() + transl, model.faces), joints[0].numpy() + transl)


def joint_moves(
    model: BodyModel, rest_joints: Float[np.ndarray, "joints 3"], pose: Float[np.ndarray, "joints 3"]
) -> Float[np.ndarray, "joints 3 4"]:
    """The rigid move of each joint's part from its rest to this pose, in double precision."""
    import torch
    from smplx.lbs import batch_rigid_transform

    turns, joints = torch.tensor(Rotation.from_rotvec(pose).as_matrix()), torch.tensor(rest_joints, dtype=torch.float64)
    return np.asarray(batch_rigid_transform(turns[None], joints[None], torch.tensor(model.parents))[1][0, :, :3])


@lru_cache(maxsize=8)
def lbs_tensors(model: BodyModel, betas: int) -> tuple["torch.Tensor", ...]:
    """The model as `smplx.lbs.lbs` takes it, after the betas and the pose."""
    import torch

    posedirs = np.zeros((9 * (len(model.parents) - 1), model.template.size), np.float32)
    posedirs[: model.posedirs.shape[2]] = model.posedirs.reshape(model.template.size, -1).T

    def tensor(array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(array, np.float32))

    return (
        tensor(model.template),
        tensor(model.shapedirs[..., :betas]),
        tensor(posedirs),
        tensor(model.joint_regressor),
        torch.tensor(model.parents),
        tensor(model.skinning_weights),
    )
