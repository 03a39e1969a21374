"""A stand-in for a licensed model: another mesh, rest pose, origin, skeleton and shape space, made from the open body.

Its landmarks are the true ones, carried through every change, so registration can be measured against them.
"""

from functools import cache

import igl
import numpy as np
import trimesh
from jaxtyping import Float, Int

from etch_core.body.markers import SMPL_VERTEX_COUNT
from etch_core.body.model import BodyModel, BodyParameters, Gender, ModelType, open_body
from etch_core.body.posing import pose_body
from etch_core.body.skeleton import BODY_JOINTS, HAND_JOINTS, JOINT, PARENTS, hands_pose, mirror_pose
from etch_core.mesh import Mesh, SurfacePoints, lengths, unit

SMPLX_VERTEX_COUNT = 10_475
# The 22 body joints are the same in each family. These are the others, by the open body's joints that they replace.
_FINGERS = list(range(BODY_JOINTS, BODY_JOINTS + 2 * HAND_JOINTS))
_HANDS = [JOINT["left_middle1"], JOINT["right_middle1"]]
_FACE_JOINTS = 3
_SEEDS = {"neutral": 0, "female": 1, "male": 2}
_JOINT_SHIFT_M = 0.02
_PELVIS = np.array([0.0, -0.25, 0.02])


@cache
def second_body(model_type: ModelType = "smpl", gender: Gender = "neutral") -> BodyModel:
    """The genders of one type share a mesh, as SMPL and SMPL-H do: 6,890 vertices, in an order of its own."""
    source, rng = open_body(), np.random.default_rng(_SEEDS[gender])
    eyeball = trimesh.creation.icosphere(subdivisions=1, radius=0.012)
    pins, faces = _remesh(
        SMPLX_VERTEX_COUNT - 2 * len(eyeball.vertices) if model_type == "smplx" else SMPL_VERTEX_COUNT
    )
    on_source = Mesh(pins.interpolate(source.template), faces)
    landmarks = _closest_points(source.landmarks.interpolate(source.template), on_source)

    template, shapedirs, joints = _other_shape_space(source, pins, on_source, rng)
    joints[:BODY_JOINTS] += _JOINT_SHIFT_M * unit(rng.normal(size=(BODY_JOINTS, 3)))
    weights = pins.interpolate(source.skinning_weights) ** 1.3
    weights /= weights.sum(axis=1, keepdims=True)
    parents = PARENTS
    if model_type == "smpl":
        hand_weights = weights[:, _FINGERS].reshape(len(weights), 2, HAND_JOINTS).sum(axis=2)
        weights = np.hstack([weights[:, :BODY_JOINTS], hand_weights])
        joints = np.vstack([joints[:BODY_JOINTS], joints[_HANDS]])
        parents = np.concatenate([PARENTS[:BODY_JOINTS], PARENTS[_HANDS]])
    elif model_type == "smplx":
        head = np.flatnonzero(weights[:, JOINT["head"]] > 0.9)
        nose = head[template[head, 2].argmax()]
        jaw_and_eyes = template[nose] + np.array([[0.0, -0.04, -0.08], [0.032, 0.035, -0.04], [-0.032, 0.035, -0.04]])
        joints = np.insert(joints, BODY_JOINTS, jaw_and_eyes, axis=0)
        weights = np.insert(weights, [BODY_JOINTS] * _FACE_JOINTS, 0, axis=1)
        parents = np.insert(PARENTS + _FACE_JOINTS * (PARENTS >= BODY_JOINTS), BODY_JOINTS, [JOINT["head"]] * 3)
        for eye in (BODY_JOINTS + 1, BODY_JOINTS + 2):
            faces = np.vstack([faces, eyeball.faces + len(template)])
            template = np.vstack([template, eyeball.vertices + joints[eye]])
            shapedirs = np.vstack([shapedirs, shapedirs[[nose] * len(eyeball.vertices)]])
            weights = np.vstack([weights, np.eye(len(joints))[[eye] * len(eyeball.vertices)]])

    origin = joints[0] - _PELVIS
    return BodyModel(
        model_type=model_type,
        gender=gender,
        template=(template - origin).astype(np.float32),
        faces=faces,
        shapedirs=shapedirs.astype(np.float32),
        posedirs=_bulges(Mesh(template, faces), joints[1:], rng),
        joint_regressor=_regressor(template, joints).astype(np.float32),
        skinning_weights=weights.astype(np.float32),
        parents=parents,
        landmarks=landmarks,
    )


def smpl_arrays(model: BodyModel, smplx_betas: int = 300) -> dict[str, np.ndarray]:
    """The model under the keys of the published files. SMPL-X has 300 betas or 10, and then its expressions."""
    shapedirs = model.shapedirs
    if model.model_type == "smplx":
        shapedirs = np.full((len(model.template), 3, {10: 20, 300: 400}[smplx_betas]), 0.01, np.float32)
        unused = max(smplx_betas - model.shapedirs.shape[2], 0)
        shapedirs[..., :smplx_betas] = np.pad(model.shapedirs[..., :smplx_betas], [(0, 0), (0, 0), (0, unused)])
    return {
        "v_template": model.template,
        "f": model.faces.astype(np.uint32),
        "shapedirs": shapedirs,
        "posedirs": model.posedirs,
        "J_regressor": model.joint_regressor,
        "weights": model.skinning_weights,
        "kintree_table": np.array([model.parents, np.arange(len(model.parents))]).astype(np.uint32),
    }


@cache
def _remesh(vertex_count: int) -> tuple[SurfacePoints, Int[np.ndarray, "faces 3"]]:
    """New vertices as points on the open body, in random order, and their faces."""
    source = open_body()
    vertices, faces = igl.loop(source.template.astype(np.float64), source.faces)
    # On a closed mesh, each collapse of an edge removes one vertex and two faces.
    face_count = len(faces) - 2 * (len(vertices) - vertex_count)
    vertices, faces, _, _ = igl.qslim(np.asfortranarray(vertices), np.asfortranarray(faces, np.int32), face_count)
    assert len(vertices) == vertex_count
    order = np.random.default_rng(0).permutation(vertex_count)
    return _closest_points(vertices[order], source.rest_mesh), np.argsort(order)[faces].copy("C")


def _closest_points(points: Float[np.ndarray, "points 3"], mesh: Mesh) -> SurfacePoints:
    vertices = mesh.vertices.astype(np.float64)
    _, faces, closest = igl.point_mesh_squared_distance(points.astype(np.float64), vertices, mesh.faces)
    corners = mesh.faces[faces]
    return SurfacePoints(corners, trimesh.triangles.points_to_barycentric(vertices[corners], closest).clip(0, 1))


def _other_shape_space(
    source: BodyModel, pins: SurfacePoints, on_source: Mesh, rng: np.random.Generator
) -> tuple[Float[np.ndarray, "vertices 3"], Float[np.ndarray, "vertices 3 betas"], Float[np.ndarray, "52 3"]]:
    """A template, its shape components and its joints. Neither of the first two lies in the open body's space."""
    pose = np.zeros((len(PARENTS), 3))
    pose[[JOINT[f"left_{name}"] for name in ("shoulder", "elbow", "wrist", "hip", "ankle")]] = np.radians(
        [[4, 3, -7], [0, -6, 4], [8, 0, -6], [0, 4, -2], [3, 5, 2]]
    )
    pose += mirror_pose(pose)
    pose[_FINGERS] = hands_pose(0.15, 0.15)
    count = source.shapedirs.shape[2]
    mean = 0.5 * rng.standard_normal((count,))
    # Ten betas are the usual limit, so the first ten mix among themselves and stay as telling as the open body's.
    mixing = np.eye(count)
    mixing[:10, :10] = np.linalg.qr(rng.normal(size=(10, 10)))[0]
    rest, *others = (pose_body(source, BodyParameters(betas, pose, np.zeros(3))) for betas in [mean, *(mean + mixing)])
    shapedirs = np.stack([pins.interpolate(body.mesh.vertices - rest.mesh.vertices) for body in others], axis=2)
    sizes_m = np.sqrt(np.square(shapedirs).mean(axis=(0, 1)))
    shapedirs += np.stack([_waves(on_source.vertices, min(size_m / 4, 0.001), rng) for size_m in sizes_m], axis=2)
    outward = unit(
        on_source.vertices - pins.interpolate(source.skinning_weights @ source.joint_regressor @ source.template)
    )
    broad, fine = _waves(on_source.vertices, 0.004, rng), _waves(5 * on_source.vertices, 0.002, rng)
    swelling = (broad + fine)[:, :1] * outward
    everything = np.vstack([pins.interpolate(rest.mesh.vertices) + swelling, rest.joints])
    everything += _waves(everything, 0.005, rng)
    return everything[: len(pins)], shapedirs, everything[len(pins) :]


def _waves(
    points: Float[np.ndarray, "points 3"], rms_m: float, rng: np.random.Generator
) -> Float[np.ndarray, "points 3"]:
    """A smooth random displacement of that size along each axis, with wavelengths around 60 cm."""
    count = 12
    phases = points @ rng.normal(scale=6, size=(3, count)) + rng.uniform(0, 2 * np.pi, count)
    return np.asarray(np.sin(phases) @ rng.normal(scale=rms_m * np.sqrt(2 / count), size=(count, 3)))


def _regressor(
    template: Float[np.ndarray, "vertices 3"], joints: Float[np.ndarray, "joints 3"]
) -> Float[np.ndarray, "joints vertices"]:
    """The smallest weights on the skin around each joint that add up to 1 and give its position."""
    regressor = np.zeros((len(joints), len(template)))
    for row, joint in zip(regressor, joints, strict=True):
        distances_m = lengths(template - joint)
        near = np.flatnonzero(distances_m < 2 * distances_m.min() + 0.06)
        row[near] = np.linalg.pinv(np.column_stack([np.ones(len(near)), template[near] - joint]))[0]
    return regressor


def _bulges(
    rest: Mesh, joints: Float[np.ndarray, "joints 3"], rng: np.random.Generator
) -> Float[np.ndarray, "vertices 3 pose_features"]:
    """Pose correctives of some millimetres around each joint that bends."""
    offsets = rest.vertices[:, None] - joints
    reach_m = np.where(np.arange(1, len(joints) + 1) < BODY_JOINTS, 0.1, 0.01)
    bulges = (offsets / reach_m[:, None] * np.exp(-np.square(lengths(offsets) / reach_m))[..., None]).astype(np.float32)
    amounts_m = (0.05 * reach_m[:, None] * rng.normal(size=(len(joints), 9))).astype(np.float32)
    # Exact zeros far from the joint let the files of this model compress.
    bulges[np.abs(bulges) < 1e-3] = 0
    return np.asarray((bulges.transpose(0, 2, 1)[..., None] * amounts_m).reshape(len(offsets), 3, -1))
