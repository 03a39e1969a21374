"""Adults from Anny, in SMPL's axes, posed on Anny's own 104 bones by poses of SMPL-H's joints."""

from dataclasses import dataclass

import anny
import numpy as np
from anny.models.model_data import TopologyConfig
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from etch_core.body.skeleton import FINGERS, JOINT, JOINT_NAMES, OFFSET_FROM_BONE_CM, PARENTS
from etch_core.datasets.synthetic.people import STATURE_RANGE_M
from etch_core.mesh import Mesh, unit

_BMI_RANGE = (15.0, 48.0)
_Z_UP_TO_Y_UP = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])
_FINGER_NUMBER = {"thumb": 1, "index": 2, "middle": 3, "ring": 4, "pinky": 5}

# A joint is the mean of these bones' heads, moved by its `OFFSET_FROM_BONE_CM`.
_JOINT_BONES = {
    "pelvis": ("root", "spine04"), "spine1": ("spine03",), "spine2": ("spine02",), "spine3": ("spine01",),
    "neck": ("neck01",), "head": ("neck03",), "hip": ("upperleg01",), "knee": ("lowerleg01",), "ankle": ("foot",),
    "foot": ("toe3-1",), "collar": ("clavicle",), "shoulder": ("upperarm01",), "elbow": ("lowerarm01",),
    "wrist": ("wrist",),
} | {
    f"{finger}{link}": (f"finger{_FINGER_NUMBER[finger]}-{link}",) for finger in FINGERS for link in (1, 2, 3)
}  # fmt: skip
# Changes that bend the body or push it sideways are poses, not shapes.
_POSE_LIKE = ("trans-out", "foot-trans", "hand-trans", "head-angle", "fingers-distance", "bulge")


@dataclass(frozen=True, eq=False)
class AnnyPerson:
    """In Anny's own rest pose, on the 19,158 vertices of the MakeHuman base mesh."""

    vertices: Float[np.ndarray, "base_vertices 3"]
    bone_heads: Float[np.ndarray, "bones 3"]
    stature_m: float
    female: bool


class AnnyPeople:
    def __init__(self) -> None:
        self._model = anny.Anny(
            topology=TopologyConfig("makehuman", remove_unattached_vertices=False),
            local_changes="default",
            phenotypes="all",
            extrapolate_phenotypes=True,
            skinning_method="lbs",
            phenotype_blendshapes="original",
        ).float()
        self.bones: list[str] = list(self._model.bone_labels)
        self.bone_parents: list[int] = list(self._model.bone_parents)
        self.bone_weights = self._model.dense_vertex_bone_weights.numpy().astype(np.float64)
        faces = self._model.faces.numpy()
        # The base mesh's vertices from 13,380 on are eyes, tongue and helpers for clothes.
        self.skin_faces = faces[(faces < 13380).all(axis=1)]
        self.default_to_base = np.unique(faces)
        self.joint_of_bone = self._joint_of_bone()

    def sample(self, rng: np.random.Generator) -> AnnyPerson:
        while True:
            female = bool(rng.random() < 0.5)
            weight = rng.uniform(-0.2, 1.2) if rng.random() < 0.7 else rng.uniform(1.0, 2.2)
            phenotype = {
                "gender": abs(female - 0.3 * rng.random() ** 2),
                "age": rng.uniform(0.62, 1.0),
                "muscle": rng.uniform(0.1, 0.9 if weight < 1.1 else 0.5),
                "weight": weight,
                "height": rng.normal(0.4, 0.15),
                "proportions": rng.random(),
                "cupsize": rng.uniform(0.2, 0.8),
                "firmness": rng.uniform(0.2, 0.8),
            } | dict(zip(("african", "asian", "caucasian"), rng.dirichlet([0.7] * 3), strict=True))
            both_sides: dict[str, float] = {}
            changes = {
                label: both_sides.setdefault(label.removeprefix("l-").removeprefix("r-"), rng.normal(0, 0.2))
                for label in self._model.local_change_labels
                if not any(word in label for word in _POSE_LIKE)
            }
            person = self._person(phenotype, changes)
            skin_mesh = Mesh(person.vertices, self.skin_faces)
            litres = 1000 * np.vdot(skin_mesh.face_vectors(), person.vertices[self.skin_faces[:, 0]]) / 6
            if (
                STATURE_RANGE_M[0] <= person.stature_m <= STATURE_RANGE_M[1]
                and _BMI_RANGE[0] <= litres / person.stature_m**2 <= _BMI_RANGE[1]
            ):
                return person

    def average(self) -> AnnyPerson:
        return self._person({"gender": 0.5, "age": 0.8, "height": 0.4, "weight": 0.7}, {})

    def _person(self, phenotype: dict[str, float], changes: dict[str, float]) -> AnnyPerson:
        rest = self._model(phenotype_kwargs=phenotype, local_changes_kwargs=changes)
        vertices, heads = (rest[key][0].numpy() @ _Z_UP_TO_Y_UP.T for key in ("rest_vertices", "rest_bone_heads"))
        return AnnyPerson(vertices, heads, float(np.ptp(vertices[self.skin_faces, 1])), phenotype["gender"] > 0.5)

    def pose(
        self, person: AnnyPerson, pose: Float[np.ndarray, "52 3"]
    ) -> tuple[Float[np.ndarray, "bones 3 4"], Float[np.ndarray, "52 3"]]:
        """Each bone's rigid move from Anny's rest pose, and where SMPL-H's joints then are."""
        world = Rotation.from_rotvec(pose).as_matrix()
        for joint in range(1, len(world)):
            world[joint] = world[PARENTS[joint]] @ world[joint]
        rotations = world[self.joint_of_bone] @ self._t_pose_rotations(person)
        heads = np.zeros_like(person.bone_heads)
        for bone, parent in list(enumerate(self.bone_parents))[1:]:
            heads[bone] = heads[parent] + rotations[parent] @ (person.bone_heads[bone] - person.bone_heads[parent])
        joints = np.empty((len(JOINT_NAMES), 3))
        for joint, name in enumerate(JOINT_NAMES):
            offset = world[max(PARENTS[joint], 0)] @ OFFSET_FROM_BONE_CM[joint] * person.stature_m / 180
            joints[joint] = heads[self._bones_of(name)].mean(axis=0) + offset
        shifts = heads - np.einsum("bij,bj->bi", rotations, person.bone_heads)
        return np.concatenate([rotations, shifts[..., None]], axis=2), joints

    def _bones_of(self, joint_name: str) -> list[int]:
        side, _, part = joint_name.rpartition("_")
        return [self.bones.index(bone + {"": "", "left": ".L", "right": ".R"}[side]) for bone in _JOINT_BONES[part]]

    def _joint_of_bone(self) -> list[int]:
        """A bone follows the joint that is placed on it or, failing that, the one that its parent follows."""
        placed = {self._bones_of(name)[0]: JOINT[name] for name in JOINT_NAMES}
        for side, suffix in (("left", ".L"), ("right", ".R")):
            placed |= {self.bones.index(f"toe{toe}-1{suffix}"): JOINT[f"{side}_foot"] for toe in range(1, 6)}
        joints: list[int] = []
        for bone, parent in enumerate(self.bone_parents):
            joints.append(placed[bone] if bone in placed else joints[parent])
        return joints

    def _t_pose_rotations(self, person: AnnyPerson) -> Float[np.ndarray, "bones 3 3"]:
        turned: dict[str, Rotation] = {}
        for side, sign in ((".L", 1), (".R", -1)):

            def along(start: str, end: str, side: str = side) -> Float[np.ndarray, "3"]:
                heads = person.bone_heads
                return unit(heads[self.bones.index(end + side)] - heads[self.bones.index(start + side)])

            def aimed(base: Rotation, direction: np.ndarray, target: np.ndarray) -> Rotation:
                return Rotation.align_vectors(target, base.apply(direction))[0] * base

            out, identity = np.array([sign, 0.0, 0.0]), Rotation.identity()
            upper_arm = aimed(identity, along("upperarm01", "lowerarm01"), out)
            forearm = aimed(upper_arm, along("lowerarm01", "wrist"), out)
            palm = [along("wrist", "finger3-1"), along("finger5-1", "finger2-1")]
            hand = Rotation.align_vectors([out, [0, 0, 1]], palm, weights=[np.inf, 1])[0]
            twist = (hand * forearm.inv()).as_rotvec() * [1, 0, 0]
            leg = along("upperleg01", "foot")
            limbs = {
                # Raised arms lift the collar bones, and lowering them from the T brings those back.
                "clavicle": upper_arm**0.33,
                "shoulder01": upper_arm**0.45,
                "upperarm01": upper_arm,
                "lowerarm01": forearm,
                "lowerarm02": Rotation.from_rotvec(twist / 2) * forearm,
                "wrist": hand,
                "upperleg01": aimed(identity, leg, unit(np.array([-0.01 * sign, leg[1], leg[2]]))),
                "foot": identity,
            }
            for finger in range(2, 6):
                first, second, third = (f"finger{finger}-{link}" for link in (1, 2, 3))
                flat = unit(np.array([sign, 0, 0.07 * (3.2 - finger)]))
                limbs[first] = aimed(hand, along(first, second), flat)
                limbs[second] = aimed(limbs[first], along(second, third), flat)
            turned |= {bone + side: rotation for bone, rotation in limbs.items()}
        rotations = [np.eye(3)]
        for bone, parent in list(zip(self.bones, self.bone_parents, strict=True))[1:]:
            rotations.append(turned[bone].as_matrix() if bone in turned else rotations[parent])
        return np.array(rotations)


def skin(
    vertices: Float[np.ndarray, "vertices 3"],
    weights: Float[np.ndarray, "vertices bones"],
    moves: Float[np.ndarray, "bones 3 4"],
) -> Float[np.ndarray, "vertices 3"]:
    blended = (weights @ moves.reshape(-1, 12)).reshape(-1, 3, 4)
    return np.asarray(np.einsum("vij,vj->vi", blended[..., :3], vertices) + blended[..., 3])
