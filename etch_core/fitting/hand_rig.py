"""One hand, cut from a body model, with the angles that its joints can take.

A finger joint has three angles: its bend, its turn sideways and its twist. Their axes come from the model's own bones.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from jaxtyping import Float, Int

from etch_core.body.model import BodyModel
from etch_core.body.skeleton import HAND_JOINTS, JOINT, MIRROR_ROTVEC
from etch_core.fitting.rig import Rig, build_rig
from etch_core.mesh import Mesh, lengths, unit

SIDES = ("left", "right")
# The middle finger's, among a hand's joints. All of a hand is within this many palm lengths of it.
KNUCKLE, REACH = 4, 1.4
# Radians from the flat hand, as (least, most) of the bend, the turn and the twist, from the knuckle to the last joint.
_HINGE = [(-0.08, 0.08), (-0.08, 0.08)]
_FINGER = [[(-0.5, 1.6), (-0.45, 0.45), (-0.2, 0.2)], [(-0.25, 1.9), *_HINGE], [(-0.25, 1.4), *_HINGE]]
_THUMB = [[(-0.6, 0.9), (-0.7, 0.7), (-0.5, 0.6)], [(-0.3, 1.0), (-0.25, 0.25), (-0.2, 0.2)], [(-0.4, 1.4), *_HINGE]]
LEAST, MOST = np.moveaxis(np.array([_FINGER] * 4 + [_THUMB]), -1, 0)
# Where the left hand's fingers go as they bend: down, and the thumb across the palm.
_BENDING = np.array([[0, -1, 0]] * 4 + [[0.25, -0.5, -0.85]])


@dataclass(frozen=True, eq=False)
class HandLayout:
    joints: Int[np.ndarray, "16"]
    """The model's wrist, then three joints for each finger."""
    vertices: Int[np.ndarray, "hand_vertices"]
    faces: Int[np.ndarray, "hand_faces 3"]
    weights: Float[np.ndarray, "hand_vertices 16"]
    tips: Int[np.ndarray, "5"]
    axes: Float[np.ndarray, "15 3 3"]
    """Rows: the axis of each angle."""
    relaxed_pose: Float[np.ndarray, "15 3"]

    @cached_property
    def face_weights(self) -> Float[np.ndarray, "hand_faces 16"]:
        return np.asarray(self.weights[self.faces].mean(axis=1), np.float32)

    def rotvecs(self, angles: Float[np.ndarray, "*batch 5 3 3"]) -> Float[np.ndarray, "*batch 15 3"]:
        return np.asarray((angles.reshape(*angles.shape[:-3], HAND_JOINTS, 1, 3) @ self.axes)[..., 0, :])


@lru_cache(maxsize=8)
def hand_layout(model: BodyModel, side: str) -> HandLayout:
    first = len(model.parents) - HAND_JOINTS * (2 - SIDES.index(side))
    joints = np.array([JOINT[f"{side}_wrist"], *range(first, first + HAND_JOINTS)])
    is_hand = model.skinning_weights[:, joints].sum(axis=1) > 0.5
    vertices = np.flatnonzero(is_hand)
    faces = np.searchsorted(vertices, model.faces[is_hand[model.faces].all(axis=1)])
    weights = model.skinning_weights[vertices][:, joints].astype(np.float64, order="C")
    weights /= weights.sum(axis=1, keepdims=True)

    mirror = np.ones(3) if side == "left" else -MIRROR_ROTVEC
    skin = mirror * model.template[vertices]
    links = (mirror * (model.joint_regressor[joints[1:]] @ model.template)).reshape(5, 3, 3)
    tips = ((weights[:, 3::3].T > 0.3) * lengths(skin - links[:, 1, None])).argmax(axis=1)
    along = unit(skin[tips] - links[:, 0])
    bend = unit(np.cross(along, _BENDING))
    axes = np.repeat(np.stack([bend, np.cross(along, bend), along], axis=1), 3, axis=0)
    axes = axes if side == "left" else axes * MIRROR_ROTVEC
    return HandLayout(joints, vertices, faces, weights, tips, axes, model.relaxed_pose()[joints[1:]])


def hand_rig(layout: HandLayout, body: Rig) -> Rig:
    """With the wrist at the origin. Its betas are a growth about the wrist, and a swelling in metres."""
    wrist, count = body.joints[layout.joints[0]], len(layout.vertices)
    template, joints = body.template[layout.vertices] - wrist, body.joints[layout.joints] - wrist
    links = np.arange(len(joints))
    return build_rig(
        template=template,
        shapedirs=np.dstack([template, Mesh(template, layout.faces).vertex_normals()]),
        posedirs=np.empty((count, 3, 0)),
        weights=layout.weights,
        joints=joints,
        joint_shapedirs=np.dstack([joints, np.zeros_like(joints)]),
        parents=np.where(links % 3 == 1, 0, links - 1),
        is_free=np.ones(len(joints), bool),
    )
