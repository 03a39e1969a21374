"""Files in every scan format, written without the package's own code."""

import io
import json
import struct

import numpy as np
import trimesh

SPHERE = trimesh.creation.icosphere(2)
# Exact in single precision, so that every format can give them back unchanged.
VERTICES, FACES = np.round(SPHERE.vertices * 64) / 64 + [0.5, 2.0, -1.0], np.asarray(SPHERE.faces)


def lines(rows, template):
    return "".join(template.format(*row) + "\n" for row in np.asarray(rows).tolist())


def ply(vertices, polygons, encoding="binary_little_endian"):
    """With a colour and a list on each vertex, a flag before each face's corners, and an element after the faces."""
    header = (
        f"ply\nformat {encoding} 1.0\ncomment caf\xe9\nelement vertex {len(vertices)}\nproperty uchar red\n"
        "property double x\nproperty float64 y\nproperty list ushort float views\nproperty double z\n"
        f"element face {len(polygons)}\nproperty short flag\nproperty list uchar uint vertex_indices\n"
        "element camera 1\nproperty int id\nend_header\n"
    ).encode("latin1")
    rows = [(f"BddH{i % 3}fd", 7, x, y, i % 3, *[0.5] * (i % 3), z) for i, (x, y, z) in enumerate(vertices.tolist())]
    rows += [(f"hB{len(corners)}I", -1, len(corners), *corners) for corners in polygons] + [("i", 1)]
    if encoding == "ascii":
        return header + "".join(" ".join(map(str, row[1:])) + "\n" for row in rows).encode()
    return header + b"".join(struct.pack((">" if "big" in encoding else "<") + row[0], *row[1:]) for row in rows)


def obj(vertices, faces):
    corners = lines(np.asarray(faces) + 1, "f {0}/1/1 {1}//1 {2}")
    return f"mtllib absent.mtl\nvt 0 0\nvn 0 0 1\n{lines(vertices, 'v {} {} {} 1 0 0')}{corners}".encode()


def off(vertices, faces):
    body = lines(vertices, "{} {} {} 1 0 0 1") + lines(faces, "3 {} {} {}")
    return f"COFF\n# c\n{len(vertices)} {len(faces)} 0\n{body}".encode()


def stl(vertices, faces, text):
    if text:
        corners = "vertex {} {} {}\n" * 3
        facets = lines(vertices[faces].reshape(-1, 9), f"facet normal 0 0 0\n outer loop\n{corners} endloop\nendfacet")
        return f"solid a\n{facets}endsolid".encode()
    triangles = b"".join(struct.pack("<12x9f2x", *corners.ravel()) for corners in vertices[faces])
    return struct.pack("<80sI", b"solid but binary", len(faces)) + triangles


def pcd(points, data="binary", height=1, body=None):
    header = (
        "# .PCD\nVERSION .7\nFIELDS label x y z\nSIZE 1 8 8 8\nTYPE U F F F\nCOUNT 2 1 1 1\n"
        f"WIDTH {len(points) // height}\nHEIGHT {height}\nPOINTS {len(points)}\nDATA {data}\n"
    ).encode()
    if data == "ascii":
        return header + lines(points, "1 2 {} {} {}").encode()
    if data == "binary":
        return header + b"".join(struct.pack("<2x3d", *point) for point in points)
    fields = bytes(2 * len(points)) + points.T.astype("<f8").tobytes()
    packed = body or lzf(fields)
    return header + struct.pack("<II", len(packed), len(fields)) + packed


def lzf(data):
    packed, at = bytearray(), 0
    while at < len(data):
        length = next((n for n in (20, 8, 3) if data.rfind(data[at : at + n], max(at - 8192, 0), at + n - 1) >= 0), 0)
        if not length or at + length > len(data):
            packed += bytes([len(data[at : at + 2]) - 1]) + data[at : at + 2]
            at += 2
            continue
        back = at - data.rfind(data[at : at + length], 0, at + length - 1) - 1
        packed += bytes([min(length - 2, 7) << 5 | back >> 8, *([length - 9] if length > 8 else []), back & 255])
        at += length
    return bytes(packed)


def glb(vertices, corners, mode=4, **changes):
    positions, indices = vertices.astype("<f4").tobytes(), np.asarray(corners, "<u4").tobytes()
    tree = {
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0}, "indices": 1, "mode": mode}]}],
        "accessors": [
            {"bufferView": 0, "componentType": 5126, "count": len(vertices), "type": "VEC3"},
            {"bufferView": 1, "componentType": 5125, "count": len(indices) // 4, "type": "SCALAR"},
        ],
        "bufferViews": [
            {"buffer": 0, "byteLength": len(positions)},
            {"buffer": 0, "byteOffset": len(positions), "byteLength": len(indices)},
        ],
        "buffers": [{"byteLength": len(positions + indices)}],
        "asset": {"version": "2.0"},
    }
    text = json.dumps(tree | changes).encode()
    chunks = ((b"JSON", text + b" " * (-len(text) % 4)), (b"BIN\0", positions + indices))
    body = b"".join(struct.pack("<I4s", len(data), kind) + data for kind, data in chunks)
    return struct.pack("<4sII", b"glTF", 2, 12 + len(body)) + body


def saved(save, *arrays, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


def files_with_doubles(vertices):
    encodings = ("ascii", "binary_little_endian", "binary_big_endian")
    return {
        **{f"mesh-{encoding}.ply": ply(vertices, FACES.tolist(), encoding) for encoding in encodings},
        "mesh.obj": obj(vertices, FACES),
        "mesh.off": off(vertices, FACES),
        "mesh.npz": saved(np.savez_compressed, Vertices=vertices, faces=FACES, colors=vertices),
        **{f"cloud-{data}.pcd": pcd(vertices, data) for data in ("ascii", "binary", "binary_compressed")},
        "cloud.xyz": lines(vertices, "{:.6f} {:.6f} {:.6f}").encode(),
        "cloud.npy": saved(np.save, vertices),
    }


FILES = files_with_doubles(VERTICES) | {
    "mesh.glb": glb(VERTICES, FACES),
    "mesh-text.stl": stl(VERTICES, FACES, text=True),
    "mesh-binary.stl": stl(VERTICES, FACES, text=False),
}
