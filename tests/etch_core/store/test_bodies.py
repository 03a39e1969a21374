from functools import partial
from pathlib import Path

import pytest
from botocore.exceptions import ClientError
from s3fs.errors import translate_boto_error

from etch_core.body.model import open_body
from etch_core.errors import InputError
from etch_core.mesh import faces_hash
from etch_core.store.bodies import faces_path, load_body, load_faces, store_body, store_faces
from etch_core.store.files import Store

DAMAGE = {
    "emptied": lambda data: b"",
    "cut off": lambda data: data[: len(data) // 2],
    "one byte": lambda data: data[:5000] + bytes([data[5000] ^ 1]) + data[5001:],
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("kind", ["body", "faces"])
def test_a_damaged_file_is_named(store, kind, damage):
    body, mesh = store_body(store, open_body()), faces_hash(open_body().faces)
    store_faces(store, mesh, open_body().faces)
    path, load = {
        "body": (body.path, partial(load_body, store, body)),
        "faces": (faces_path(mesh), partial(load_faces, store, mesh)),
    }[kind]
    Path(store.locate(path)).write_bytes(DAMAGE[damage](store.read(path)))

    with pytest.raises(InputError, match=f"{path} is damaged"):
        load()


def test_a_refused_read_is_not_called_damage(store, monkeypatch):
    def refuse(store, path):
        raise translate_boto_error(ClientError({"Error": {"Code": "ExpiredToken", "Message": "expired"}}, "GetObject"))

    monkeypatch.setattr(Store, "read", refuse)

    with pytest.raises(PermissionError, match="expired"):
        load_faces(store, "0" * 16)
