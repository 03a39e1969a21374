"""Distil the open body from Anny into SMPL-H's layout.

    python -m scripts.build_open_body

Needs the `anny` extra and the pose model. Takes about two minutes.
"""

from dataclasses import replace
from pathlib import Path

import igl
import numpy as np
from jaxtyping import Float
from scipy.optimize import nnls
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from etch_core.body.markers import MARKER_NAMES
from etch_core.body.model import BodyModel, BodyParameters
from etch_core.body.skeleton import BODY_JOINTS, JOINT, JOINT_NAMES, PARENTS, hands_pose
from etch_core.datasets.synthetic.poses import random_pose
from etch_core.fitting.markers import MarkerEstimates
from etch_core.fitting.rig import landmark_rig, pose_rig
from etch_core.fitting.solver import BODY, fit_markers
from etch_core.mesh import SurfacePoints, lengths
from scripts.anny_markers import ANNY_VERTEX_OF_MARKER
from scripts.anny_people import AnnyPeople, AnnyPerson, skin

OUTPUT = Path(__file__).parents[1] / "etch_core" / "assets" / "open_body.npz"
PEOPLE = 500
BETAS = 32
FACES = 13_996
LANDMARKS = 128
CORRECTIVE_POSES = 700
_T_POSE = np.zeros((len(JOINT_NAMES), 3))


def t_posed(anny: AnnyPeople, person: AnnyPerson) -> tuple[Float[np.ndarray, "base_vertices 3"], np.ndarray]:
    """Vertices and joints, with the pelvis where SMPL has it: about 22 cm below the origin."""
    moves, joints = anny.pose(person, _T_POSE)
    shift = np.array([0, -0.22, 0.03]) - joints[0]
    return skin(person.vertices, anny.bone_weights, moves) + shift, joints + shift


def decimate(anny: AnnyPeople) -> tuple[SurfacePoints, np.ndarray]:
    """The open body's vertices as points on Anny's skin, and its faces. Short edges go first: face, hands and toes."""
    vertices, _ = t_posed(anny, anny.average())
    used, faces = np.unique(anny.skin_faces, return_inverse=True)
    kept, kept_faces, _, _ = igl.decimate(np.asfortranarray(vertices[used]), np.asfortranarray(faces, np.int32), FACES)
    _, face, closest = igl.point_mesh_squared_distance(kept, vertices, anny.skin_faces)
    corners = anny.skin_faces[face]
    weights = igl.barycentric_coordinates(closest, *(vertices[corner] for corner in corners.T))
    return SurfacePoints(corners, weights), np.ascontiguousarray(kept_faces)


def joint_regressor(
    shapes: Float[np.ndarray, "people vertices 3"], joints: Float[np.ndarray, "people joints 3"]
) -> Float[np.ndarray, "joints vertices"]:
    """Non-negative weights that sum to one, on vertices around each joint."""
    regressor = np.zeros((joints.shape[1], shapes.shape[1]))
    for joint, row in enumerate(regressor):
        near = np.argsort(lengths(shapes.mean(axis=0) - joints[:, joint].mean(axis=0)))
        near = near[:600:3] if joint < BODY_JOINTS else near[:60]
        about_joint = (shapes[:, near] - joints[:, joint, None]).transpose(0, 2, 1).reshape(-1, len(near))
        system = np.concatenate([about_joint, 0.02 * np.eye(len(near)), np.full((1, len(near)), 100.0)])
        weights = nnls(system, np.append(np.zeros(len(system) - 1), 100.0), maxiter=10_000)[0]
        row[near] = weights / weights.sum()
    return regressor


def add_landmarks(template: np.ndarray, weights: np.ndarray, markers: list[int]) -> list[int]:
    """Mirrored pairs in the widest gaps between the markers; never on fingers, which are not fitted."""
    part = weights.argmax(axis=1)
    # Gaps count for more on the head and hands, where a small turn moves many vertices.
    worth = np.select([part == JOINT["head"], part == JOINT["left_wrist"]], [1.3, 2.6], 1.0)
    worth *= (weights[:, BODY_JOINTS:].sum(axis=1) < 0.3) & (template[:, 0] > 0.025)
    tree, chosen = KDTree(template), list(markers)
    while len(chosen) < LANDMARKS:
        vertex = int(np.argmax(worth * KDTree(template[chosen]).query(template)[0]))
        chosen += [vertex, int(tree.query(template[vertex] * [-1, 1, 1])[1])]
    return chosen


def pose_correctives(anny: AnnyPeople, on_anny: SurfacePoints, body: BodyModel, rng: np.random.Generator) -> np.ndarray:
    """What Anny's own skeleton does to the skin, less what SMPL's joints do, as a linear function of the pose."""
    person = anny.average()
    rest = on_anny.interpolate(t_posed(anny, person)[0])
    poses = [np.concatenate([random_pose(rng), hands_pose()]) for _ in range(CORRECTIVE_POSES)]
    truths = [
        on_anny.interpolate(skin(person.vertices, anny.bone_weights, anny.pose(person, pose)[0])) for pose in poses
    ]
    # A joint corrects only the skin that it or its parent moves, and that is near it.
    weights = body.skinning_weights
    joints = body.joint_regressor @ rest
    reach = np.array([weights[:, joint] + weights[:, PARENTS[joint]] for joint in range(1, BODY_JOINTS)]).T
    reach = np.minimum(4 * reach, 1) * np.exp(-((lengths(rest[:, None] - joints[1:BODY_JOINTS]) / 0.25) ** 2))
    reach[reach < 0.03] = 0
    body = replace(body, template=rest)
    for _ in range(3):
        rig = landmark_rig(body, LANDMARKS, 0, BODY)
        features, residuals = [], []
        for pose, truth in zip(poses, truths, strict=True):
            markers = MarkerEstimates.isotropic(body.landmarks.interpolate(truth), 0.01)
            fit = fit_markers(body, markers, betas=0, start=BodyParameters(np.zeros(0), pose, np.zeros(3))).parameters
            posed = pose_rig(rig, fit.betas, fit.pose, fit.transl)
            blended = (weights @ posed.rotations.reshape(-1, 9)).reshape(-1, 3, 3)
            residuals.append(np.linalg.solve(blended, (truth - weights @ posed.offsets)[..., None])[..., 0] - rest)
            features.append((Rotation.from_rotvec(fit.pose[1:BODY_JOINTS]).as_matrix() - np.eye(3)).ravel())
        # Skin pinched inside a sharp fold cannot be unposed.
        design, wanted = np.array(features), np.clip(residuals, -0.08, 0.08)
        gram, moments = design.T @ design, np.einsum("pf,pvi->vfi", design, wanted, optimize=True)
        posedirs = np.zeros((len(rest), 3, design.shape[1]))
        for vertex, freedom in enumerate(np.repeat(reach, 9, axis=1)):
            used = np.flatnonzero(freedom)
            ridge = np.diag(0.002 * CORRECTIVE_POSES / freedom[used] ** 2)
            posedirs[vertex][:, used] = np.linalg.solve(gram[np.ix_(used, used)] + ridge, moments[vertex, used]).T
        body = replace(body, posedirs=posedirs)
    return body.posedirs


def rounded(array: np.ndarray, bits: int) -> np.ndarray:
    """To multiples of 2^-bits, so that the file compresses."""
    return np.asarray(np.round(array * 2**bits) / 2**bits + 0.0)


def build() -> BodyModel:
    anny, rng = AnnyPeople(), np.random.default_rng(0)
    on_anny, faces = decimate(anny)
    people = [t_posed(anny, anny.sample(rng)) for _ in range(PEOPLE)]
    shapes = np.array([on_anny.interpolate(vertices) for vertices, _ in people])
    template = shapes.mean(axis=0)
    _, spread, components = np.linalg.svd((shapes - template).reshape(PEOPLE, -1), full_matrices=False)
    shapedirs = (components[:BETAS].T * spread[:BETAS] / np.sqrt(PEOPLE)).reshape(-1, 3, BETAS)
    print(f"{BETAS} components leave {1000 * np.sqrt(np.sum(spread[BETAS:] ** 2) / PEOPLE / len(template)):.1f} mm rms")

    weights = rounded(on_anny.interpolate(anny.bone_weights) @ np.eye(len(JOINT_NAMES))[anny.joint_of_bone], 8)
    weights[np.arange(len(weights)), weights.argmax(axis=1)] += 1 - weights.sum(axis=1)
    average, _ = t_posed(anny, anny.average())
    on_base = anny.default_to_base[[ANNY_VERTEX_OF_MARKER[name] for name in MARKER_NAMES]]
    markers = KDTree(on_anny.interpolate(average)).query(average[on_base])[1].tolist()
    body = BodyModel(
        model_type="open",
        gender="neutral",
        template=template,
        faces=faces,
        shapedirs=rounded(shapedirs, 16),
        posedirs=np.zeros((len(template), 3, 0)),
        joint_regressor=joint_regressor(shapes, np.array([joints for _, joints in people])),
        skinning_weights=weights,
        parents=PARENTS,
        landmarks=SurfacePoints.at_vertices(np.array(add_landmarks(template, weights, markers))),
    )
    return replace(body, posedirs=rounded(pose_correctives(anny, on_anny, body, rng), 13))


if __name__ == "__main__":
    OUTPUT.write_bytes(build().to_npz())
