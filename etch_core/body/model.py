"""A body model in SMPL's layout, and the parameters that pose it. Metres and radians throughout."""

import hashlib
import io
import zipfile
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files
from typing import Literal, cast

import numpy as np
from jaxtyping import Float, Int

from etch_core.body.markers import MARKERS
from etch_core.body.skeleton import BODY_JOINTS, HAND_JOINTS, hands_pose
from etch_core.mesh import Mesh, SurfacePoints

Gender = Literal["neutral", "female", "male"]
ModelType = Literal["open", "smpl", "smplh", "smplx"]
_SPELLINGS: dict[str, Gender] = {
    **dict.fromkeys(("female", "f", "woman"), "female"),
    **dict.fromkeys(("male", "m", "man"), "male"),
    **dict.fromkeys(("neutral", "n"), "neutral"),
}


def spelled_gender(text: str) -> Gender | None:
    return _SPELLINGS.get(text.strip().lower())


@dataclass(frozen=True, eq=False)
class BodyParameters:
    betas: Float[np.ndarray, "betas"]
    pose: Float[np.ndarray, "joints 3"]
    """Axis-angle for every joint of the model, root first. Zero is a flat hand."""
    transl: Float[np.ndarray, "3"]


@dataclass(frozen=True, eq=False)
class BodyModel:
    model_type: ModelType
    gender: Gender
    template: Float[np.ndarray, "vertices 3"]
    faces: Int[np.ndarray, "faces 3"]
    shapedirs: Float[np.ndarray, "vertices 3 betas"]
    posedirs: Float[np.ndarray, "vertices 3 pose_features"]
    """Nine features for each of joints 1 and up. Joints past the last feature have no correctives."""
    joint_regressor: Float[np.ndarray, "joints vertices"]
    skinning_weights: Float[np.ndarray, "vertices joints"]
    parents: Int[np.ndarray, "joints"]
    landmarks: SurfacePoints
    """The paper's 86 markers, then the open body's further points, which fill the gaps between them."""

    @property
    def has_hands(self) -> bool:
        return self.model_type != "smpl"

    @property
    def rest_mesh(self) -> Mesh:
        return Mesh(self.template, self.faces)

    @property
    def marker_vertices(self) -> Int[np.ndarray, "86"]:
        return self.landmarks.nearest_vertices()[:MARKERS]

    def parts(self, weights: Float[np.ndarray, "points joints"]) -> Int[np.ndarray, "points"]:
        """The body joint that moves each point most. Fingers count as the wrist, and jaw and eyes as the head."""
        body_joint = np.arange(len(self.parents))
        for joint in range(BODY_JOINTS, len(self.parents)):
            body_joint[joint] = body_joint[self.parents[joint]]
        return np.asarray(body_joint[weights.argmax(axis=1)])

    def relaxed_pose(self) -> Float[np.ndarray, "joints 3"]:
        """The T-pose with relaxed fingers, which is what a joint keeps unless it is fitted."""
        pose = np.zeros((len(self.parents), 3))
        if self.has_hands:
            pose[-2 * HAND_JOINTS :] = hands_pose()
        return pose

    @cached_property
    def digest(self) -> str:
        """Names what parameters mean, so it leaves out the landmarks."""
        digest = hashlib.sha256()
        for name, array in self._smpl_arrays().items():
            digest.update(f"{name}{array.shape}".encode() + array.tobytes())
        return digest.hexdigest()[:16]

    def to_npz(self) -> bytes:
        """A file with SMPL's keys, and our landmarks beside them."""
        file = io.BytesIO()
        landmarks = {"landmark_corners": self.landmarks.corners, "landmark_weights": self.landmarks.weights}
        arrays = {"model_type": self.model_type, "gender": self.gender, **landmarks, **self._smpl_arrays()}
        # `np.savez_compressed` takes several times as long, while a run's workers wait.
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for key, array in arrays.items():
                with archive.open(f"{key}.npy", "w") as member:
                    np.save(member, array, allow_pickle=False)
        return file.getvalue()

    @classmethod
    def from_npz(cls, data: bytes) -> "BodyModel":
        with np.load(io.BytesIO(data)) as file:
            return cls(
                model_type=cast(ModelType, str(file["model_type"])),
                gender=cast(Gender, str(file["gender"])),
                template=file["v_template"],
                faces=file["f"].astype(np.int64),
                shapedirs=file["shapedirs"],
                posedirs=file["posedirs"],
                joint_regressor=file["J_regressor"],
                skinning_weights=file["weights"],
                parents=file["kintree_table"][0].astype(np.int64),
                landmarks=SurfacePoints(file["landmark_corners"], file["landmark_weights"]),
            )

    def _smpl_arrays(self) -> dict[str, np.ndarray]:
        return {
            "v_template": np.asarray(self.template, "<f4"),
            "f": np.asarray(self.faces, "<i4"),
            "shapedirs": np.asarray(self.shapedirs, "<f4"),
            "posedirs": np.asarray(self.posedirs, "<f4"),
            "J_regressor": np.asarray(self.joint_regressor, "<f4"),
            "weights": np.asarray(self.skinning_weights, "<f4"),
            "kintree_table": np.array([self.parents, np.arange(len(self.parents))], "<i4"),
        }


def stature_m(model: BodyModel, betas: Float[np.ndarray, "betas"]) -> float:
    """From the sole to the crown, in the rest pose."""
    return float(np.ptp(model.template[:, 1] + model.shapedirs[:, 1, : len(betas)] @ betas))


@cache
def open_body() -> BodyModel:
    """The body that ships with the package; `scripts/build_open_body.py` makes it."""
    return BodyModel.from_npz((files("etch_core") / "assets" / "open_body.npz").read_bytes())


@cache
def landmark_joints() -> Int[np.ndarray, "landmarks"]:
    """The joint that carries each landmark, by the open body's skinning."""
    return np.asarray(open_body().landmarks.interpolate(open_body().skinning_weights).argmax(axis=1))
