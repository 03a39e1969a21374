"""Finds the open body's landmarks on another model, so that a network trained on one serves the other.

The open body is laid onto the model's template by its joints, then posed and shaped to the surface, then bent smoothly
the rest of the way. Joints only start the match, since each model puts them centimetres from where the next one does.
"""

from dataclasses import dataclass

import igl
import numpy as np
import scipy.sparse
import trimesh
from jaxtyping import Float, Int
from scipy.sparse.linalg import splu
from scipy.spatial import KDTree

from etch_core.body.markers import MARKERS, SMPL_MARKER_VERTICES, SMPL_VERTEX_COUNT
from etch_core.body.model import BodyModel, BodyParameters, open_body
from etch_core.body.posing import pose_body
from etch_core.body.skeleton import BODY_JOINTS
from etch_core.errors import InputError
from etch_core.mesh import Mesh, SurfacePoints, lengths, unit

# Raise this with any change that moves the result: it is part of the cache's key.
METHOD_VERSION = 0

# A network predicts the registered point, so a paper's vertex that is farther from it would pull every fit aside.
PAPER_VERTEX_TOLERANCE_M = 0.005
# The median distance of the paper's vertices is about 1 cm on SMPL's mesh, and about 70 cm in any other vertex order.
_SMPL_MESH_TOLERANCE_M = 0.03

_SIZE_RANGE = (0.5, 1.5)
_MAX_JOINT_GAP_M = 0.12
_MAX_SURFACE_GAP_M = 0.03
_MAX_PART_GAP_M = 0.3
_SMPLX_EYE_JOINTS = [23, 24]
# In a match, normals at a right angle count like 1.4 times this distance, which keeps thighs and fingers apart.
_NORMAL_LENGTH_M = 0.03


def register_landmarks(model: BodyModel, name: str = "The body model") -> SurfacePoints:
    source = open_body()
    try:
        skin = _Surface.of(_skin_in_open_frame(model, source))
        body = _bend(_pose_and_shape(source, skin), skin)
        landmarks = _pin(source.landmarks, body, skin)
        _check_match(model, source, landmarks, body, skin)
    except _MismatchError as error:
        raise InputError(
            f"{name} cannot be matched to a human body: {error}. "
            "A body model must be in metres and in SMPL's T-pose, with +Y up and facing +Z."
        ) from None
    return _prefer_paper_vertices(model, landmarks)


class _MismatchError(Exception):
    pass


@dataclass(frozen=True, eq=False)
class _Surface:
    """A mesh as oriented face centres, which can be searched by position and normal together."""

    mesh: Mesh
    centres: Float[np.ndarray, "faces 3"]
    normals: Float[np.ndarray, "faces 3"]
    areas: Float[np.ndarray, "faces"]
    tree: KDTree

    @classmethod
    def of(cls, mesh: Mesh) -> "_Surface":
        vectors, centres = mesh.face_vectors(), mesh.vertices[mesh.faces].mean(axis=1)
        tree = KDTree(np.hstack([centres, _NORMAL_LENGTH_M * unit(vectors)]), balanced_tree=False)
        return cls(mesh, centres, unit(vectors), lengths(vectors) / 2, tree)

    def nearest_faces(
        self, points: Float[np.ndarray, "points 3"], normals: Float[np.ndarray, "points 3"], count: int = 1
    ) -> Int[np.ndarray, "points *count"]:
        return np.asarray(self.tree.query(np.hstack([points, _NORMAL_LENGTH_M * normals]), count)[1])


@dataclass(frozen=True, eq=False)
class _Matches:
    faces: Int[np.ndarray, "matches"]
    """Of the open body."""
    offsets: Float[np.ndarray, "matches 3"]
    """From those faces' centres to their partners on the skin."""
    normals: Float[np.ndarray, "matches 3"]
    weights: Float[np.ndarray, "matches"]

    @property
    def gaps_m(self) -> Float[np.ndarray, "matches"]:
        return np.asarray((self.offsets * self.normals).sum(axis=1))


def _match(mesh: Mesh, skin: _Surface, count: int, tolerance_m: float) -> _Matches:
    """Both ways, so that the body neither sticks out of the skin nor stops short of its ends."""
    body = _Surface.of(mesh)
    from_body, from_skin = _spread(body, count), _spread(skin, count)
    faces = np.concatenate([from_body, body.nearest_faces(skin.centres[from_skin], skin.normals[from_skin])])
    partners = np.concatenate([skin.nearest_faces(body.centres[from_body], body.normals[from_body]), from_skin])
    offsets = skin.centres[partners] - body.centres[faces]
    # What only one of the two has, such as the inside of a mouth, finds no near partner and loses its say.
    weights = 1 / (1 + np.square(lengths(offsets) / tolerance_m)) ** 2
    return _Matches(faces, offsets, unit(body.normals[faces] + skin.normals[partners]), weights / count)


def _spread(surface: _Surface, count: int) -> Int[np.ndarray, "count"]:
    """Faces drawn in proportion to their areas."""
    total = np.cumsum(surface.areas)
    return np.asarray(np.searchsorted(total, (np.arange(count) + 0.5) / count * total[-1]))


def _rest_joints(model: BodyModel) -> Float[np.ndarray, "22 3"]:
    return np.asarray(model.joint_regressor[:BODY_JOINTS] @ model.template, np.float64)


def _skin_in_open_frame(model: BodyModel, source: BodyModel) -> Mesh:
    joints, source_joints = _rest_joints(model), _rest_joints(source)
    centred, source_centred = joints - joints.mean(axis=0), source_joints - source_joints.mean(axis=0)
    size = np.linalg.norm(centred) / np.linalg.norm(source_centred)
    if not _SIZE_RANGE[0] < size < _SIZE_RANGE[1]:
        raise _MismatchError(f"its skeleton is {size:.3g} times the size of an adult's")
    if (gap_m := lengths(centred / size - source_centred).mean()) > _MAX_JOINT_GAP_M:
        raise _MismatchError(f"its joints are {100 * gap_m:.0f} cm from those of a T-pose, on average")
    vertices = (model.template - joints.mean(axis=0)) / size + source_joints.mean(axis=0)
    faces = model.faces
    if model.model_type == "smplx":
        is_eyeball = model.skinning_weights[:, _SMPLX_EYE_JOINTS].sum(axis=1) > 0.9
        faces = faces[~is_eyeball[faces].all(axis=1)]
    skin = Mesh(vertices, faces)
    area_ratio = lengths(skin.face_vectors()).sum() / lengths(Mesh(source.template, source.faces).face_vectors()).sum()
    if not _SIZE_RANGE[0] < area_ratio < _SIZE_RANGE[1]:
        raise _MismatchError(f"its faces cover {area_ratio:.3g} times the area of a skin")
    faces_outward = (skin.face_vectors() * vertices[faces[:, 0]]).sum() > 0
    return skin if faces_outward else Mesh(vertices, np.ascontiguousarray(faces[:, ::-1]))


def _pose_and_shape(source: BodyModel, skin: _Surface) -> Mesh:
    """Point-to-plane Gauss-Newton. Both bodies are near the T-pose, so the Jacobian treats all turns as small."""
    joints, betas = len(source.parents), source.shapedirs.shape[2]
    moved_by = np.eye(joints)
    for joint in range(joints - 1, 0, -1):
        moved_by[:, source.parents[joint]] += moved_by[:, joint]
    face_shares = (source.skinning_weights @ moved_by)[source.faces].mean(axis=1)
    face_shapedirs = source.shapedirs[source.faces].mean(axis=1)
    spreads = np.concatenate(
        [np.full(betas, BETA), np.full(3 * BODY_JOINTS, TURN), np.full(3 * (joints - BODY_JOINTS), FINGER), np.ones(3)]
    )
    values = np.zeros(len(spreads))

    def posed() -> tuple[Mesh, np.ndarray]:
        body = pose_body(source, BodyParameters(values[:betas], values[betas:-3].reshape(-1, 3), values[-3:]))
        return body.mesh, body.joints

    for tolerance_m in np.geomspace(0.2, 0.03, STEPS):
        mesh, pivots = posed()
        matches = _match(mesh, skin, COUNT, tolerance_m)
        arms = mesh.vertices[source.faces[matches.faces]].mean(axis=1)[:, None] - pivots
        by_turn = face_shares[matches.faces, :, None] * np.cross(arms, matches.normals[:, None])
        by_shape = np.einsum("ma,mab->mb", matches.normals, face_shapedirs[matches.faces])
        jacobian = np.hstack([by_shape, by_turn.reshape(len(arms), -1), matches.normals])
        weighted = jacobian.T * matches.weights
        # The prior fades with the tolerance, so that the large parts settle before the small ones move.
        prior = np.square(PRIOR * tolerance_m / spreads)
        values += np.linalg.solve(weighted @ jacobian + np.diag(prior), weighted @ matches.gaps_m - prior * values)
    return posed()[0]


BETA, TURN, FINGER, STEPS, COUNT, PRIOR = 1.0, 0.1, 0.3, 16, 2000, 0.005
STIFF = (1e-4, 1e-5, 1e-6)


def _bend(body: Mesh, skin: _Surface) -> Mesh:
    """The smoothest displacement that closes the gaps along the normals, ever less stiff."""
    vertices, faces = len(body.vertices), len(body.faces)
    centres = scipy.sparse.csr_array(
        (np.full(3 * faces, 1 / 3), body.faces.ravel(), 3 * np.arange(faces + 1)), (faces, vertices)
    )
    roughness = -igl.cotmatrix(body.vertices, body.faces)
    bent = body
    for stiffness in STIFF:
        matches = _match(bent, skin, 2 * COUNT, 0.03)
        pulled = centres[matches.faces]
        weighted = pulled.T * matches.weights
        step = splu((weighted @ pulled + stiffness * roughness).tocsc()).solve(
            weighted @ (matches.gaps_m[:, None] * matches.normals)
        )
        bent = Mesh(bent.vertices + step, body.faces)
    return bent


def _pin(landmarks: SurfacePoints, body: Mesh, skin: _Surface) -> SurfacePoints:
    """The closest point to each landmark among the skin's faces that look the same way."""
    points, candidates = landmarks.interpolate(body.vertices), 16
    nearby = skin.mesh.faces[skin.nearest_faces(points, unit(landmarks.interpolate(body.vertex_normals())), candidates)]
    triangles = skin.mesh.vertices[nearby]
    closest = trimesh.triangles.closest_point(triangles.reshape(-1, 3, 3), np.repeat(points, candidates, axis=0))
    closest = closest.reshape(len(points), candidates, 3)
    best = np.arange(len(points)), np.nanargmin(lengths(closest - points[:, None]), axis=1)
    weights = np.clip(trimesh.triangles.points_to_barycentric(triangles[best], closest[best]), 0, 1)
    return SurfacePoints(nearby[best], weights / weights.sum(axis=1, keepdims=True))


def _check_match(model: BodyModel, source: BodyModel, landmarks: SurfacePoints, body: Mesh, skin: _Surface) -> None:
    gaps_m = lengths(landmarks.interpolate(skin.mesh.vertices) - source.landmarks.interpolate(body.vertices))
    if not gaps_m.max() < _MAX_SURFACE_GAP_M:
        raise _MismatchError(
            f"it has no surface within {100 * _MAX_SURFACE_GAP_M:.0f} cm of {np.sum(~(gaps_m < _MAX_SURFACE_GAP_M))} landmarks"
        )
    part_gaps_m = lengths(_part_positions(model, landmarks, source) - _part_positions(source, source.landmarks, source))
    if strays := np.count_nonzero(part_gaps_m > _MAX_PART_GAP_M):
        raise _MismatchError(f"its skinning weights tie {strays} landmarks to other parts of the body")


def _part_positions(model: BodyModel, points: SurfacePoints, source: BodyModel) -> Float[np.ndarray, "points 3"]:
    """The joints that move each point, averaged on one skeleton. Fingers count as the wrist, and the jaw as the head."""
    body_joint = np.arange(len(model.parents))
    for joint in range(BODY_JOINTS, len(model.parents)):
        body_joint[joint] = body_joint[model.parents[joint]]
    return np.asarray(points.interpolate(model.skinning_weights) @ _rest_joints(source)[body_joint])


def _prefer_paper_vertices(model: BodyModel, landmarks: SurfacePoints) -> SurfacePoints:
    if len(model.template) != SMPL_VERTEX_COUNT:
        return landmarks
    gaps_m = lengths(landmarks.interpolate(model.template)[:MARKERS] - model.template[SMPL_MARKER_VERTICES])
    if np.median(gaps_m) > _SMPL_MESH_TOLERANCE_M:
        return landmarks
    agreeing = np.flatnonzero(gaps_m < PAPER_VERTEX_TOLERANCE_M)
    paper = SurfacePoints.at_vertices(SMPL_MARKER_VERTICES[agreeing])
    corners, weights = landmarks.corners.copy(), landmarks.weights.copy()
    corners[agreeing], weights[agreeing] = paper.corners, paper.weights
    return SurfacePoints(corners, weights)
