"""Binary glTF: the default scene's triangles and points, placed by their nodes in double precision."""

import json
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from jaxtyping import Float, Int

from etch_core.errors import InputError
from etch_core.mesh import Mesh
from etch_core.scans.binary import read_exactly, require_bytes
from etch_core.scans.geometry import MeshBuilder, check_counts

Json = dict[str, Any]

_COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_POINTS, _TRIANGLES, _STRIP, _FAN = 0, 4, 5, 6
_COMPRESSIONS = {"KHR_draco_mesh_compression", "EXT_meshopt_compression", "KHR_meshopt_compression"}
_MAX_PRIMITIVES = 100_000


@dataclass(frozen=True)
class _Document:
    tree: Json
    file: IO[bytes]
    buffer_start: int

    def count(self, accessor: int) -> int:
        return int(self.tree["accessors"][accessor]["count"])

    def array(self, index: int, width: int) -> np.ndarray:
        """Reads only this accessor's bytes, and so never a texture."""
        accessor = self.tree["accessors"][index]
        if "sparse" in accessor:
            raise InputError("its geometry is stored as sparse accessors. Export it without them.")
        view = self.tree["bufferViews"][accessor["bufferView"]]
        if "uri" in self.tree["buffers"][view["buffer"]]:
            raise InputError("its geometry lies in another file. Export it as one self-contained GLB.")
        component, count = np.dtype(_COMPONENTS[accessor["componentType"]]), self.count(index)
        row_bytes, offset = width * component.itemsize, accessor.get("byteOffset", 0)
        stride = view.get("byteStride") or row_bytes
        size = (count - 1) * stride + row_bytes
        if not 0 < size <= view["byteLength"] - offset:
            raise ValueError("an accessor does not fit its buffer view")
        self.file.seek(self.buffer_start + view.get("byteOffset", 0) + offset)
        values = np.ndarray(
            (count, width), component, read_exactly(self.file, size), strides=(stride, component.itemsize)
        )
        return np.maximum(values / np.iinfo(component).max, -1) if accessor.get("normalized") else values


def read(file: IO[bytes]) -> Mesh:
    magic, version, size, tree_size, _ = struct.unpack("<4sIII4s", read_exactly(file, 20))
    if (magic, version) != (b"glTF", 2):
        raise ValueError("it does not start as binary glTF 2 does")
    require_bytes(file, size - 20)
    document = _Document(json.loads(read_exactly(file, tree_size)), file, 20 + tree_size + 8)
    if compressions := _COMPRESSIONS.intersection(document.tree.get("extensionsRequired", ())):
        raise InputError(f"its geometry is compressed ({min(compressions)}). Export it without compression.")

    # Nodes can repeat a mesh, so a small file may hold a huge scene: count before reading.
    placed: list[tuple[np.ndarray, Json]] = []
    point_count = triangle_count = 0
    for transform, primitive in _placed_primitives(document.tree):
        positions, mode = primitive["attributes"]["POSITION"], primitive.get("mode", _TRIANGLES)
        point_count += document.count(positions)
        if mode != _POINTS:
            triangle_count += document.count(primitive.get("indices", positions)) // (3 if mode == _TRIANGLES else 1)
        check_counts(point_count, triangle_count)
        placed.append((transform, primitive))
        if len(placed) > _MAX_PRIMITIVES:
            raise InputError(f"it has over {_MAX_PRIMITIVES:,} parts, which is the limit. Join them first.")

    builder = MeshBuilder()
    for transform, primitive in placed:
        _add_primitive(builder, document, transform, primitive)
    return builder.mesh()


def _placed_primitives(tree: Json) -> Iterator[tuple[Float[np.ndarray, "4 4"], Json]]:
    roots = tree["scenes"][tree.get("scene", 0)].get("nodes", [])
    pending = [(np.eye(4), index) for index in reversed(roots)]
    seen = set()
    while pending:
        parent, index = pending.pop()
        if index in seen:
            raise ValueError("its nodes do not form a tree")
        seen.add(index)
        node = tree["nodes"][index]
        transform = parent @ _local_transform(node)
        for primitive in tree["meshes"][node["mesh"]]["primitives"] if "mesh" in node else ():
            if primitive.get("mode", _TRIANGLES) in (_POINTS, _TRIANGLES, _STRIP, _FAN):
                yield transform, primitive
        pending += [(transform, child) for child in reversed(node.get("children", []))]


def _local_transform(node: Json) -> Float[np.ndarray, "4 4"]:
    if "matrix" in node:
        return np.array(node["matrix"], float).reshape(4, 4).T
    x, y, z, w = node.get("rotation", (0, 0, 0, 1))
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]], float)
    rotation = np.eye(3) + 2 / (x * x + y * y + z * z + w * w) * (w * cross + cross @ cross)
    transform = np.eye(4)
    transform[:3, :3], transform[:3, 3] = rotation * node.get("scale", 1), node.get("translation", 0)
    return transform


def _add_primitive(
    builder: MeshBuilder, document: _Document, transform: Float[np.ndarray, "4 4"], primitive: Json
) -> None:
    positions, mode = primitive["attributes"]["POSITION"], primitive.get("mode", _TRIANGLES)
    count = document.count(positions)
    if mode != _POINTS:
        corners = document.array(primitive["indices"], 1)[:, 0] if "indices" in primitive else np.arange(count)
        if corners.max() >= count:
            raise ValueError("a face names a vertex that its mesh lacks")
        triangles = _triangles(np.add(corners, builder.point_count, dtype=np.int32, casting="unsafe"), mode)
        del corners
        # A mirroring transform turns the faces inside out.
        builder.add_triangles(triangles[:, ::-1] if np.linalg.det(transform) < 0 else triangles)
    points = document.array(positions, 3)
    if (transform != np.eye(4)).any():
        points = points @ transform[:3, :3].T
        points += transform[:3, 3]
    builder.add_points(points)


def _triangles(corners: Int[np.ndarray, "corners"], mode: int) -> Int[np.ndarray, "triangles 3"]:
    if mode == _TRIANGLES:
        return corners.reshape(-1, 3)
    triangles = np.stack([corners[:-2], corners[1:-1], corners[2:]], axis=1)
    if mode == _FAN:
        triangles[:, 0] = corners[0]
    else:
        triangles[1::2] = triangles[1::2, ::-1]
    return triangles
