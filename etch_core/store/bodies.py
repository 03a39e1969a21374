"""Body models and the faces of true bodies, each stored once."""

import io
from functools import lru_cache

import numpy as np
from jaxtyping import Int

from etch_core import mesh
from etch_core.body.model import BodyModel
from etch_core.provenance import content_key
from etch_core.store.damage import naming_damage
from etch_core.store.files import Store
from etch_core.store.records import StoredBody


def describe_body(model: BodyModel) -> StoredBody:
    landmarks = [model.landmarks.corners.tolist(), model.landmarks.weights.tolist()]
    path = f"bodies/{content_key(model.digest, model.model_type, model.gender, landmarks)}.npz"
    return StoredBody(path=path, digest=model.digest, model_type=model.model_type, gender=model.gender)


def store_body(store: Store, model: BodyModel) -> StoredBody:
    body = describe_body(model)
    if not store.exists(body.path):
        store.create(body.path, model.to_npz())
    return body


@lru_cache(maxsize=3)
def load_body(store: Store, body: StoredBody) -> BodyModel:
    with naming_damage(store, body.path):
        return BodyModel.from_npz(store.read(body.path))


def faces_path(faces_hash: str) -> str:
    return f"faces/{faces_hash}.npy"


def store_faces(store: Store, faces_hash: str, faces: Int[np.ndarray, "faces 3"]) -> None:
    if not store.exists(faces_path(faces_hash)):
        file = io.BytesIO()
        np.save(file, faces.astype("<i4"))
        store.create(faces_path(faces_hash), file.getvalue())


@lru_cache(maxsize=8)
def load_faces(store: Store, faces_hash: str) -> Int[np.ndarray, "faces 3"]:
    with naming_damage(store, faces_path(faces_hash)):
        faces = np.asarray(np.load(io.BytesIO(store.read(faces_path(faces_hash)))), np.int64)
        if mesh.faces_hash(faces) != faces_hash:
            raise ValueError("other faces")
        return faces
