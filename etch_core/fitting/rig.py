"""A body model cut down to its landmarks, with the same skinning as `smplx`.

Shape and correctives are summed in single precision, sixteen betas or joints at a time. Positions are in double.
Kernels take a body's parameters as one vector: the translation, three for each joint, then the betas.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numba
import numpy as np
from jaxtyping import Bool, Float, Int

from etch_core.body.model import BodyModel, BodyParameters
from etch_core.body.skeleton import BODY_JOINTS
from etch_core.fitting.lanes import LANES, in_lanes, lane_zeros, load, total
from etch_core.fitting.rotations import rotation_and_spin
from etch_core.fitting.triples import IDENTITY, ORIGIN, Triple, lanes, matrix, put, put_rows, vector, zero_lanes
from etch_core.jit import in_place_kernel, subroutine
from etch_core.mesh import SurfacePoints


class Rig(NamedTuple):
    template: Float[np.ndarray, "markers 3"]
    shapedirs: Float[np.ndarray, "markers 3 padded_betas"]
    posedirs: Float[np.ndarray, "markers groups 9*3*16"]
    """In groups of sixteen joints, from the root."""
    corrected_groups: Int[np.ndarray, "markers"]
    """Past these, a marker's correctives are zero."""
    weights: Float[np.ndarray, "markers joints"]
    bound_to: Int[np.ndarray, "markers most"]
    """The joints with a weight, as `listed` gives them."""
    joints: Float[np.ndarray, "joints 3"]
    joint_shapedirs: Float[np.ndarray, "joints 3 padded_betas"]
    parents: Int[np.ndarray, "joints"]
    turned_by: Float[np.ndarray, "joints padded_joints"]
    """1 for a joint itself and those above it."""
    is_free: Bool[np.ndarray, "joints"]
    betas: int


class PosedRig(NamedTuple):
    markers: Float[np.ndarray, "markers 3"]
    unposed: Float[np.ndarray, "markers 3"]
    local: Float[np.ndarray, "joints 3 3"]
    spin: Float[np.ndarray, "joints 3 3"]
    rotations: Float[np.ndarray, "joints 3 3"]
    joints: Float[np.ndarray, "joints 3"]
    offsets: Float[np.ndarray, "joints 3"]
    """Joint j takes an unposed point x to `rotations[j] @ x + offsets[j]`."""
    features: Float[np.ndarray, "groups 9*16"]
    """Each joint's `local` less the identity, which is what the correctives weigh."""
    betas: Float[np.ndarray, "padded_betas"]


def listed(mask: Bool[np.ndarray, "rows columns"]) -> Int[np.ndarray, "rows most"]:
    """Each row holds how many columns are set, then those columns, rising. `entries` reads one."""
    counts = mask.sum(axis=1, keepdims=True)
    return np.hstack([counts, np.argsort(~mask, axis=1, kind="stable")[:, : counts.max()]]).astype(np.uint32, order="C")


# Inlined, since a subroutine cannot return a view.
entries = numba.njit(lambda row: row[1 : 1 + row[0]], inline="always")


def build_rig(
    template: Float[np.ndarray, "markers 3"],
    shapedirs: Float[np.ndarray, "markers 3 betas"],
    posedirs: Float[np.ndarray, "markers 3 pose_features"],
    weights: Float[np.ndarray, "markers joints"],
    joints: Float[np.ndarray, "joints 3"],
    joint_shapedirs: Float[np.ndarray, "joints 3 betas"],
    parents: Int[np.ndarray, "joints"],
    is_free: Bool[np.ndarray, "joints"],
) -> Rig:
    """From arrays in SMPL's layout."""
    count, corrected = len(template), posedirs.shape[2] // 9
    groups = lane_zeros(count, corrected and corrected // LANES + 1, 9, 3, LANES)
    group, lane = np.divmod(np.arange(1, corrected + 1), LANES)
    groups[:, group, :, :, lane] = posedirs.reshape(count, 3, corrected, 9).transpose(2, 0, 3, 1)
    turned_by = in_lanes(np.eye(len(parents)))
    for joint in range(1, len(parents)):
        turned_by[joint] += turned_by[parents[joint]]
    return Rig(
        template=template,
        shapedirs=in_lanes(shapedirs),
        posedirs=groups.reshape(*groups.shape[:2], 27 * LANES),
        corrected_groups=(groups.any(axis=(2, 3, 4)) * np.arange(1, groups.shape[1] + 1)).max(axis=1, initial=0),
        weights=weights,
        bound_to=listed(weights != 0),
        joints=joints,
        joint_shapedirs=in_lanes(joint_shapedirs),
        parents=np.asarray(parents, np.int64),
        turned_by=turned_by,
        is_free=is_free,
        betas=shapedirs.shape[2],
    )


@lru_cache(maxsize=32)
def landmark_rig(model: BodyModel, markers: int, betas: int, free_joints: tuple[int, ...]) -> Rig:
    def at_markers(values: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(model.landmarks.interpolate(values)[:markers], np.float64)

    regressor = model.joint_regressor.astype(np.float64)
    return build_rig(
        template=at_markers(model.template),
        shapedirs=at_markers(model.shapedirs[..., :betas]),
        posedirs=at_markers(model.posedirs),
        weights=at_markers(model.skinning_weights),
        joints=regressor @ model.template,
        joint_shapedirs=np.tensordot(regressor, model.shapedirs[..., :betas], axes=1),
        parents=model.parents,
        is_free=np.isin(np.arange(len(model.parents)), free_joints),
    )


@lru_cache(maxsize=4)
def vertex_rig(model: BodyModel) -> Rig:
    """Every vertex of the template, with no betas and no free joints."""
    everywhere = SurfacePoints.at_vertices(np.arange(len(model.template)))
    return landmark_rig(replace(model, landmarks=everywhere), len(everywhere), 0, ())


def skin_rig(model: BodyModel, parameters: BodyParameters) -> Rig:
    """Every vertex, with the shape and the body joints' correctives fixed at these parameters."""
    rig, directions, joint_shapedirs = _whole_skin(model, len(parameters.betas))
    local = pose_rig(rig._replace(template=rig.template[:0]), np.zeros(0), parameters.pose, np.zeros(3)).local
    amounts = np.append(parameters.betas, local[1:] - np.eye(3))[: len(directions)].astype(np.float32)
    return rig._replace(
        template=rig.template + (amounts @ directions).reshape(-1, 3),
        joints=rig.joints + joint_shapedirs @ parameters.betas,
    )


@lru_cache(maxsize=4)
def _whole_skin(
    model: BodyModel, betas: int
) -> tuple[Rig, Float[np.ndarray, "amounts vertices*3"], Float[np.ndarray, "joints 3 betas"]]:
    """The shape and the correctives of a whole mesh are one product in single precision."""
    rig, shapedirs = vertex_rig(replace(model, posedirs=model.posedirs[..., :0])), model.shapedirs[..., :betas]
    directions = np.dstack([shapedirs, model.posedirs[..., : 9 * (BODY_JOINTS - 1)]]).reshape(model.template.size, -1)
    joint_shapedirs = np.tensordot(model.joint_regressor, shapedirs, axes=1)
    return rig, np.ascontiguousarray(directions.T, np.float32), joint_shapedirs


def pose_rig(
    rig: Rig, betas: Float[np.ndarray, "betas"], pose: Float[np.ndarray, "joints 3"], transl: Float[np.ndarray, "3"]
) -> PosedRig:
    posed, parameters = room_for_pose(rig), np.concatenate([transl, pose.ravel(), betas], dtype=np.float64)
    assert len(parameters) == 3 + rig.joints.size + rig.betas
    pose_into(rig, parameters, posed)
    return posed


def pose_batch(
    rig: Rig, bodies: Sequence[BodyParameters]
) -> tuple[
    Float[np.ndarray, "bodies markers 3"], Float[np.ndarray, "bodies joints 3 3"], Float[np.ndarray, "bodies joints 3"]
]:
    """Each body's `markers`, `rotations` and `joints`."""
    parts = [part for body in bodies for part in (body.transl, body.pose.ravel(), body.betas)]
    parameters = np.concatenate(parts, dtype=np.float64).reshape(len(bodies), 3 + rig.joints.size + rig.betas)
    posed = room_for_pose(rig)
    markers, rotations, joints = (
        np.empty((len(bodies), *a.shape)) for a in (posed.markers, posed.rotations, posed.joints)
    )
    _pose_each(rig, parameters, posed, markers, rotations, joints)
    return markers, rotations, joints


@in_place_kernel
def _pose_each(
    rig: Rig,
    bodies: Float[np.ndarray, "bodies parameters"],
    posed: PosedRig,
    markers: Float[np.ndarray, "bodies markers 3"],
    rotations: Float[np.ndarray, "bodies joints 3 3"],
    joints: Float[np.ndarray, "bodies joints 3"],
) -> None:
    for body in range(len(bodies)):
        pose_into(rig, bodies[body], posed)
        for marker in range(len(posed.markers)):
            put(markers[body, marker], vector(posed.markers[marker]))
        for joint in range(len(posed.joints)):
            put_rows(rotations[body, joint], matrix(posed.rotations[joint]))
            put(joints[body, joint], vector(posed.joints[joint]))


def room_for_pose(rig: Rig) -> PosedRig:
    markers, joints = (len(rig.template), 3), (len(rig.joints), 3)
    shapes = (markers, markers, (*joints, 3), (*joints, 3), (*joints, 3), joints, joints)
    features = lane_zeros(len(rig.joints) // LANES + 1, 9 * LANES)
    return PosedRig._make([*map(np.empty, shapes), features, lane_zeros(rig.betas)])


@in_place_kernel
def pose_into(rig: Rig, parameters: Float[np.ndarray, "parameters"], posed: PosedRig) -> None:
    for beta in range(rig.betas):
        posed.betas[beta] = parameters[3 + rig.joints.size + beta]
    for joint, parent in enumerate(rig.parents):
        rest = vector(rig.joints[joint]) + _shaping(rig.joint_shapedirs[joint], posed, zero_lanes())
        above = matrix(posed.rotations[parent]) if joint else IDENTITY
        pivot = above @ rest + vector(posed.offsets[parent] if joint else parameters)
        local, spin = rotation_and_spin(vector(parameters[3 + 3 * joint :]))
        put_rows(posed.local[joint], local)
        put_rows(posed.spin[joint], spin)
        put_rows(posed.rotations[joint], above @ local)
        put(posed.joints[joint], pivot)
        put(posed.offsets[joint], pivot - above @ local @ rest)
        for row, features in enumerate(local - IDENTITY):
            put(posed.features[joint // LANES, 3 * LANES * row + joint % LANES :: LANES], features)

    for marker in range(len(rig.template)):
        moves, position = zero_lanes(), ORIGIN
        for group in range(rig.corrected_groups[marker]):
            moves += corrective(rig.posedirs[marker, group], posed.features[group])
        unposed = vector(rig.template[marker]) + _shaping(rig.shapedirs[marker], posed, moves)
        for bone in entries(rig.bound_to[marker]):
            position += carried(posed, bone, unposed) * rig.weights[marker, bone]
        put(posed.unposed[marker], unposed)
        put(posed.markers[marker], position)


@subroutine
def _shaping(shapedirs: Float[np.ndarray, "3 padded_betas"], posed: PosedRig, moves: Triple) -> Triple:
    """How far the betas move a point, along with the other `moves`, which are in lanes."""
    for first in range(0, shapedirs.shape[1], LANES):
        moves += lanes(shapedirs, first) * load(posed.betas, first)
    return Triple(total(moves.x), total(moves.y), total(moves.z))


@subroutine
def corrective(posedirs: Float[np.ndarray, "9*3*16"], features: Float[np.ndarray, "9*16"]) -> Triple:
    """What each joint of a group adds to a marker. The arrays are flat, so that every offset is a constant."""
    moves = zero_lanes()
    for first in range(0, 9 * LANES, LANES):
        x, y, z = 3 * first, 3 * first + LANES, 3 * first + 2 * LANES
        moves += Triple(load(posedirs, x), load(posedirs, y), load(posedirs, z)) * load(features, first)
    return moves


@subroutine
def carried(posed: PosedRig, bone: int, unposed: Triple) -> Triple:
    return matrix(posed.rotations[bone]) @ unposed + vector(posed.offsets[bone])
