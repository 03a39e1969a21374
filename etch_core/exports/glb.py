"""A take as an animated GLB that plays the saved meshes.

The open body gets its skeleton and skin. A licensed model's template, skin and correctives must not be handed on, so
its take is built from the saved meshes alone, carried by one node at the pelvis. Morph targets make up the rest.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from etch_core.body.model import open_body
from etch_core.body.posing import joint_moves
from etch_core.body.skeleton import JOINT_NAMES, PARENTS
from etch_core.exports.gltf import INDEX_DATA, VERTEX_DATA, GlbWriter
from etch_core.exports.takes import SavedTake
from etch_core.mesh import Mesh, lengths

TOLERANCE_M = 1e-3
# Many players ignore any further joints.
_JOINTS_A_VERTEX = 4
_SKIN_LOOK = {"pbrMetallicRoughness": {"baseColorFactor": [0.45, 0.55, 0.7, 1], "metallicFactor": 0}}


def glb_bytes(take: SavedTake, fps: float) -> bytes:
    writer = GlbWriter()
    nodes: list[dict[str, Any]] = [{"name": "body", "mesh": 0}]
    document: dict[str, Any] = {"nodes": nodes, "scene": 0, "scenes": [{"nodes": [0]}], "materials": [_SKIN_LOOK]}
    attributes, turns, meshes = {}, _quaternions(take.pose), _about_pelvis(take)
    if take.fits[0].body_model_hash == open_body().digest:
        skin = _Skin(take.betas)
        rest, attributes = skin.rest, skin.write(writer, document)
        unposed = map(skin.unposed, meshes, take.pose[take.slots])
        tracks = [(1 + joint, "rotation", turns[:, joint]) for joint in range(len(PARENTS))]
    else:
        roots = Rotation.from_rotvec(take.pose[take.slots, 0]).as_matrix()
        rest = next(_about_pelvis(take)) @ roots[0]
        unposed = map(np.matmul, meshes, roots)
        tracks = [(0, "rotation", turns[:, 0])]
        nodes[0] |= {"translation": take.pelvis_m[0].tolist(), "rotation": turns[0, 0].tolist()}
    tracks.append((tracks[0][0], "translation", take.pelvis_m))

    attributes["POSITION"] = writer.add(rest, VERTEX_DATA)
    faces = writer.add(take.fits[0].mesh().faces.ravel(), INDEX_DATA, "uint32")
    primitive: dict[str, Any] = {"attributes": attributes, "indices": faces, "material": 0}
    targets, weights = _morphs(vertices - rest for vertices in unposed)
    if len(targets):
        primitive["targets"] = [{"POSITION": writer.add(target, VERTEX_DATA)} for target in targets]
        tracks.append((0, "weights", take.in_every_slot(weights).ravel()))
    times = writer.add(np.arange(len(take.rows)) / fps)
    animation = {
        "name": "take",
        "samplers": [{"input": times, "output": writer.add(values)} for _, _, values in tracks],
        "channels": [
            {"sampler": i, "target": {"node": node, "path": path}} for i, (node, path, _) in enumerate(tracks)
        ],
    }
    return writer.finish(document | {"meshes": [{"primitives": [primitive]}], "animations": [animation]})


class _Skin:
    """The open body of one shape, as a glTF player skins it."""

    def __init__(self, betas: Float[np.ndarray, "betas"]) -> None:
        body = open_body()
        self.rest = body.template + body.shapedirs[..., : len(betas)] @ betas
        self._joints = body.joint_regressor @ self.rest
        bound_to = np.argsort(-body.skinning_weights, axis=1)[:, :_JOINTS_A_VERTEX]
        weights = np.take_along_axis(body.skinning_weights, bound_to, axis=1)
        self._bound_to, self._weights = bound_to * (weights > 0), weights / weights.sum(axis=1, keepdims=True)

    def write(self, writer: GlbWriter, document: dict[str, Any]) -> dict[str, int]:
        """Adds the joints as nodes 1 and up, and returns the vertices' attributes."""
        for joint, (name, parent) in enumerate(zip(JOINT_NAMES, PARENTS, strict=True)):
            offset = self._joints[joint] - (self._joints[parent] if joint else 0)
            document["nodes"].append({"name": name, "translation": offset.tolist()})
            if joint:
                document["nodes"][1 + parent].setdefault("children", []).append(1 + joint)
        # Matrices go column by column, so their translation is our last row.
        unbind = np.tile(np.eye(4), (len(PARENTS), 1, 1))
        unbind[:, 3, :3] = -self._joints
        joints = list(range(1, 1 + len(PARENTS)))
        document["skins"] = [{"joints": joints, "skeleton": 1, "inverseBindMatrices": writer.add(unbind)}]
        document["nodes"][0]["skin"] = 0
        document["scenes"][0]["nodes"].append(1)
        return {
            "NORMAL": writer.add(Mesh(self.rest, open_body().faces).vertex_normals(), VERTEX_DATA),
            "JOINTS_0": writer.add(self._bound_to, VERTEX_DATA, "uint8"),
            "WEIGHTS_0": writer.add(self._weights, VERTEX_DATA),
        }

    def unposed(
        self, about_pelvis: Float[np.ndarray, "vertices 3"], pose: Float[np.ndarray, "joints 3"]
    ) -> Float[np.ndarray, "vertices 3"]:
        """The vertices that this pose would skin into the given ones."""
        moves = joint_moves(open_body(), self._joints, pose)
        blended = np.einsum("vk,vkij->vij", self._weights, moves[self._bound_to])
        turned = about_pelvis + self._joints[0] - blended[..., 3]
        return np.asarray(np.linalg.solve(blended[..., :3], turned[..., None])[..., 0])


def _about_pelvis(take: SavedTake) -> Iterator[Float[np.ndarray, "vertices 3"]]:
    for fit, scale in zip(take.fits, take.scales, strict=True):
        yield (fit.mesh().vertices - fit.pelvis) / scale


def _morphs(
    offsets: Iterable[Float[np.ndarray, "vertices 3"]],
) -> tuple[Float[np.ndarray, "targets vertices 3"], Float[np.ndarray, "frames targets"]]:
    """A frame that the targets so far miss by more than the tolerance adds what they miss, as one more."""
    basis: list[np.ndarray] = []
    frames: list[list[np.floating]] = []
    for missed in offsets:
        frames.append(shares := [])
        for direction in basis:
            shares.append(np.vdot(direction, missed))
            missed -= shares[-1] * direction
        if lengths(missed).max() > TOLERANCE_M:
            shares.append(np.linalg.norm(missed))
            basis.append(missed / shares[-1])
    weights = np.array([np.pad(shares, (0, len(basis) - len(shares))) for shares in frames])
    # Editors limit the range of a weight.
    largest = np.abs(weights).max(axis=0)
    return np.array([size * direction for size, direction in zip(largest, basis, strict=True)]), weights / largest


def _quaternions(pose: Float[np.ndarray, "frames joints 3"]) -> Float[np.ndarray, "frames joints 4"]:
    """Of the two signs, each has the one nearer the frame before, or an editor would spin the joint between them."""
    quaternions: np.ndarray = Rotation.from_rotvec(pose).as_quat()
    flips = np.where((quaternions[1:] * quaternions[:-1]).sum(axis=2, keepdims=True) < 0, -1, 1)
    quaternions[1:] *= flips.cumprod(axis=0)
    return quaternions
