"""Finds the open body's landmarks on another model, so that a network trained on one serves the other.

The open body is laid onto the model's template by its joints, then posed, shaped and smoothly bent to its surface.
Joints only start the match and skinning weights only check it, since each model puts them centimetres from the next.
"""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse.csgraph import shortest_path
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from trimesh.triangles import closest_point, points_to_barycentric

from etch_core.body.markers import MARKERS, SMPL_MARKER_VERTICES, SMPL_VERTEX_COUNT
from etch_core.body.model import BodyModel, BodyParameters, open_body
from etch_core.body.posing import PosedBody, pose_body
from etch_core.body.skeleton import BODY_JOINTS
from etch_core.errors import InputError
from etch_core.mesh import Mesh, SurfacePoints, lengths, unit

# Raise this with any change that moves the result: it is part of the cache's key.
METHOD_VERSION = 2

# A network predicts the registered point, so a paper's vertex that is farther from it would pull every fit aside.
PAPER_VERTEX_TOLERANCE_M = 0.005
# The open body's markers are good to about 1 cm. In another vertex order, the paper's ids miss by most of a metre.
_SMPL_MESH_TOLERANCE_M = 0.03

_SIZE_RANGE = (0.5, 1.5)
_MAX_JOINT_GAP_M = 0.12
_MAX_SURFACE_GAP_M = 0.03
_MAX_BONES_APART = 3
# Models differ in details such as ears and toes, and the solver's loss ignores a few stray landmarks.
_MAX_STRAYS = 3

_SMPLX_EYE_JOINTS = [23, 24]
# In a match, normals at a right angle count like 1.4 times this distance, which keeps thighs and fingers apart.
_NORMAL_LENGTH_M = 0.03
_MATCHES_EACH_WAY = 2000
_STEPS = 14
# Weaker priors let the body slide to follow small differences of anatomy; stronger ones leave hands and feet behind.
_PRIOR_STRENGTH = 0.01
_TURN_SIGMA = 0.2
_FINGER_TURN_SIGMA = 0.5
_BUMP_SIGMA_M = 0.015
_BUMP_RADIUS_M = 0.12


def register_landmarks(model: BodyModel, name: str = "The body model") -> SurfacePoints:
    source = open_body()
    try:
        skin = _Surface.of(_skin_in_open_frame(model, source))
        body = _deform(source, skin)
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
    tree: KDTree

    @classmethod
    def of(cls, mesh: Mesh) -> "_Surface":
        normals, centres = unit(mesh.face_vectors()), mesh.vertices[mesh.faces].mean(axis=1)
        tree = KDTree(np.hstack([centres, _NORMAL_LENGTH_M * normals]), balanced_tree=False)
        return cls(mesh, centres, normals, tree)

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


def _match(mesh: Mesh, skin: _Surface, samples: Int[np.ndarray, "2 faces"], tolerance_m: float) -> _Matches:
    """Both ways, so that the body neither sticks out of the skin nor stops short of its ends."""
    body = _Surface.of(mesh)
    from_body, from_skin = samples
    faces = np.concatenate([from_body, body.nearest_faces(skin.centres[from_skin], skin.normals[from_skin])])
    partners = np.concatenate([skin.nearest_faces(body.centres[from_body], body.normals[from_body]), from_skin])
    offsets = skin.centres[partners] - body.centres[faces]
    # What only one of the two has, such as the inside of a mouth, finds no near partner and loses its say.
    weights = 1 / (1 + np.square(lengths(offsets) / tolerance_m)) ** 2
    return _Matches(faces, offsets, unit(body.normals[faces] + skin.normals[partners]), weights / len(from_body))


def _sample_faces(mesh: Mesh) -> Int[np.ndarray, "faces"]:
    """In proportion to their areas, with no randomness."""
    total = np.cumsum(lengths(mesh.face_vectors()))
    return np.asarray(np.searchsorted(total, (np.arange(_MATCHES_EACH_WAY) + 0.5) / _MATCHES_EACH_WAY * total[-1]))


def _rest_joints(model: BodyModel) -> Float[np.ndarray, "22 3"]:
    return np.asarray(model.joint_regressor[:BODY_JOINTS] @ model.template.astype(np.float64))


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
    area_ratio = lengths(skin.face_vectors()).sum() / lengths(source.rest_mesh.face_vectors()).sum()
    if not _SIZE_RANGE[0] < area_ratio < _SIZE_RANGE[1]:
        raise _MismatchError(f"its faces cover {area_ratio:.3g} times the area of a skin")
    faces_outward = (skin.face_vectors() * vertices[faces[:, 0]]).sum() > 0
    return skin if faces_outward else Mesh(vertices, np.ascontiguousarray(faces[:, ::-1]))


def _deform(source: BodyModel, skin: _Surface) -> Mesh:
    """Point-to-plane Gauss-Newton. Both bodies are near the T-pose, so the Jacobian treats all turns as small."""
    joints, betas = len(source.parents), source.shapedirs.shape[2]
    moved_by = np.eye(joints)
    for joint in range(joints - 1, 0, -1):
        moved_by[:, source.parents[joint]] += moved_by[:, joint]
    shares = source.skinning_weights @ moved_by
    bumps = _bumps(source)
    turn_sigmas = np.where(np.arange(joints) < BODY_JOINTS, _TURN_SIGMA, _FINGER_TURN_SIGMA).repeat(3)
    sigmas = [np.ones(betas), turn_sigmas, np.full(3 * bumps.shape[1], _BUMP_SIGMA_M), np.ones(3)]
    precision, values = np.concatenate(sigmas) ** -2.0, np.zeros(sum(map(len, sigmas)))
    # Views, which follow `values`.
    shape, pose, heights, transl = np.split(values, np.cumsum([len(block) for block in sigmas[:-1]]))

    def deformed() -> PosedBody:
        body = pose_body(source, BodyParameters(shape, pose.reshape(-1, 3), transl))
        return replace(body, mesh=Mesh(body.mesh.vertices + bumps @ heights.reshape(-1, 3), source.faces))

    samples = np.array([_sample_faces(source.rest_mesh), _sample_faces(skin.mesh)])
    # The priors fade with the tolerance, so that the large parts settle before the details move.
    for tolerance_m in np.geomspace(0.2, 0.03, _STEPS):
        body = deformed()
        matches = _match(body.mesh, skin, samples, tolerance_m)
        at, normals = source.faces[matches.faces], matches.normals[:, None]
        levers = body.mesh.vertices[at].mean(axis=1)[:, None] - body.joints
        blocks = [
            normals @ source.shapedirs[at].mean(axis=1),
            shares[at].mean(axis=1)[..., None] * np.cross(levers, normals),
            bumps[at].mean(axis=1)[..., None] * normals,
            normals,
        ]
        jacobian = np.hstack([block.reshape(len(at), -1) for block in blocks])
        weighted, prior = jacobian.T * matches.weights, precision * (_PRIOR_STRENGTH * tolerance_m) ** 2
        values += np.linalg.solve(weighted @ jacobian + np.diag(prior), weighted @ matches.gaps_m - prior * values)
    return deformed().mesh


def _bumps(source: BodyModel) -> Float[np.ndarray, "vertices bumps"]:
    """Overlapping patches, one for each landmark, which can be moved to shapes that the betas do not reach."""
    bumps = np.exp(-np.square(cdist(source.template, source.landmarks.interpolate(source.template)) / _BUMP_RADIUS_M))
    return np.asarray(bumps / np.linalg.norm(bumps, axis=1, keepdims=True))


def _pin(landmarks: SurfacePoints, body: Mesh, skin: _Surface) -> SurfacePoints:
    """The closest point to each landmark among the skin's faces that look the same way."""
    points, candidates = landmarks.interpolate(body.vertices), 16
    nearby = skin.mesh.faces[skin.nearest_faces(points, unit(landmarks.interpolate(body.vertex_normals())), candidates)]
    triangles = skin.mesh.vertices[nearby]
    closest = closest_point(triangles.reshape(-1, 3, 3), np.repeat(points, candidates, axis=0))
    closest = closest.reshape(len(points), candidates, 3)
    best = np.arange(len(points)), np.nanargmin(lengths(closest - points[:, None]), axis=1)
    weights = np.clip(points_to_barycentric(triangles[best], closest[best]), 0, 1)
    return SurfacePoints(nearby[best], weights / weights.sum(axis=1, keepdims=True))


def _check_match(model: BodyModel, source: BodyModel, landmarks: SurfacePoints, body: Mesh, skin: _Surface) -> None:
    gaps_m = lengths(landmarks.interpolate(skin.mesh.vertices) - source.landmarks.interpolate(body.vertices))
    if (strays := np.count_nonzero(gaps_m > _MAX_SURFACE_GAP_M)) > _MAX_STRAYS:
        raise _MismatchError(f"it has no surface within {100 * _MAX_SURFACE_GAP_M:.0f} cm of {strays} landmarks")
    skeleton = source.parents[:BODY_JOINTS, None] == np.arange(BODY_JOINTS)
    bones_apart = shortest_path(skeleton, directed=False)[_parts(model, landmarks), _parts(source, source.landmarks)]
    if (strays := np.count_nonzero(bones_apart > _MAX_BONES_APART)) > _MAX_STRAYS:
        raise _MismatchError(f"{strays} landmarks land on other parts of it, to judge by its skinning weights")


def _parts(model: BodyModel, points: SurfacePoints) -> Int[np.ndarray, "points"]:
    return model.parts(points.interpolate(model.skinning_weights))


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
