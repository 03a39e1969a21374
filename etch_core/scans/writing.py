"""Meshes as files."""

import numpy as np

from etch_core.mesh import Mesh


def ply_bytes(mesh: Mesh) -> bytes:
    """Binary PLY with double coordinates: float32 loses up to 25 cm at survey coordinates."""
    header = (
        "ply\nformat binary_little_endian 1.0\n"
        f"element vertex {len(mesh.vertices)}\nproperty double x\nproperty double y\nproperty double z\n"
        f"element face {len(mesh.faces)}\nproperty list uchar int vertex_indices\nend_header\n"
    )
    faces = np.empty(len(mesh.faces), [("length", "u1"), ("corners", "<i4", 3)])
    faces["length"], faces["corners"] = 3, mesh.faces
    return header.encode() + np.asarray(mesh.vertices, "<f8").tobytes() + faces.tobytes()
