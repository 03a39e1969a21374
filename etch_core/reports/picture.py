"""A picture of a body inside its scan, drawn with a depth buffer: no browser and no OpenGL.

Three views stand the person upright. The scan is a grey veil and the body is blue; where the body comes out of a
meshed scan by more than a centimetre, it is red. Bare points are dark dots.
"""

import io
import zlib

import numpy as np
from jaxtyping import Float, Int, UInt8
from PIL import Image

from etch_core.body.skeleton import JOINT
from etch_core.jit import in_place_kernel
from etch_core.mesh import Mesh, unit

_HEIGHT_PX = 420
_MAX_DOTS = 12_000
# Each one's rows point right, down and away from the viewer.
_VIEWS = np.array(
    [[[1.0, 0, 0], [0, -1, 0], [0, 0, -1]], [[0, 0, -1], [0, -1, 0], [-1, 0, 0]], [[-1, 0, 0], [0, -1, 0], [0, 0, 1]]]
)
_LAMP = unit(np.array([0.3, 0.4, 1.0]))
_CLOTH, _SKIN, _POKING = np.array([[215.0, 213, 208], [64, 140, 225], [226, 74, 60]])
_PAPER, _DOT = 255, 50
_VEIL = 0.42
_POKING_M = 0.01
# A scan covers its picture a few times, and scrambled faces thousands of times. Past this, only small ones are drawn.
_MOST_COVERINGS, _SMALL_FACE_PX = 100, 64


def picture_png(scan: Mesh, body: Mesh, joints: Float[np.ndarray, "joints 3"]) -> bytes:
    """The scan, the body and its joints are in metres, in one frame."""
    axes, centre = upright_axes(joints), body.vertices.mean(axis=0)
    shown = scan.vertices if scan.has_faces else scan.vertices[:: -(-len(scan.vertices) // _MAX_DOTS)]
    skin, cloth = (axes @ (vertices - centre).T for vertices in (body.vertices, shown))
    # A little more than the body, whatever else the scan holds.
    framed = np.hstack([skin, cloth.compress(np.abs(cloth).max(axis=0) < np.abs(skin).max() + 0.5, axis=1)])
    low, high = framed.min(axis=1), framed.max(axis=1)
    pixel_m = max((high - low)[1], 0.6 * (high - low).max()) * 1.06 / _HEIGHT_PX
    surfaces = [(skin, body.faces.astype(np.int64)), (cloth, scan.faces.astype(np.int64))]

    views = []
    for view in _VIEWS / pixel_m:
        width, _, deep = np.abs(view @ (high - low))
        size = np.array([int(width) + 24, _HEIGHT_PX])
        corner = (view @ (low + high) - np.append(size, deep + 0.2 / pixel_m))[:, None] / 2
        layers = np.stack([_layer(view @ vertices - corner, faces, *size) for vertices, faces in surfaces])
        colours = _shaded(layers, _POKING_M / pixel_m)
        if not scan.has_faces:
            dots = np.rint(view @ cloth - corner)
            column, row, depth = dots[:, ((dots[:2].T >= 0) & (size > dots[:2].T)).all(axis=1)]
            at = np.array([row, column], int)
            colours[*at[:, depth < layers[0, 0, *at] + 2 * _POKING_M / pixel_m]] = _DOT
        views.append(colours)
    file = io.BytesIO()
    Image.fromarray(np.hstack(views)).save(file, "PNG", compress_level=1, compress_type=zlib.Z_RLE)
    return file.getvalue()


def upright_axes(joints: Float[np.ndarray, "joints 3"]) -> Float[np.ndarray, "3 3"]:
    def midway(part: str) -> Float[np.ndarray, "3"]:
        return np.asarray((joints[JOINT[f"left_{part}"]] + joints[JOINT[f"right_{part}"]]) / 2)

    up = unit(midway("shoulder") - (midway("hip") + midway("knee")) / 2)
    left = sum(joints[JOINT[f"left_{part}"]] - joints[JOINT[f"right_{part}"]] for part in ("hip", "shoulder"))
    forward = unit(np.cross(left, up))
    return np.array([np.cross(up, forward), up, forward])


def _layer(
    vertices: Float[np.ndarray, "3 vertices"], faces: Int[np.ndarray, "faces 3"], width: int, height: int
) -> Float[np.ndarray, "2 rows columns"]:
    """The nearest face's depth and its light. Where there is none, both are infinite."""
    layer = np.full((2, height, width), np.inf, np.float32)
    _draw(vertices, faces, layer)
    return layer


@in_place_kernel
def _draw(
    vertices: Float[np.ndarray, "3 vertices"],
    faces: Int[np.ndarray, "faces 3"],
    layer: Float[np.ndarray, "2 rows columns"],
) -> None:
    """In pixels. What lies behind the viewer, at a depth below zero, is left out."""
    x, y, z, pixels_left = vertices[0], vertices[1], vertices[2], float(_MOST_COVERINGS * layer[0].size)
    last_row, last_column = layer.shape[1] - 1.0, layer.shape[2] - 1.0
    for face in range(len(faces)):
        a, b, c = np.uint64(faces[face, 0]), np.uint64(faces[face, 1]), np.uint64(faces[face, 2])
        left, right = np.ceil(max(min(x[a], x[b], x[c]), 0.0)), np.floor(min(max(x[a], x[b], x[c]), last_column))
        top, bottom = np.ceil(max(min(y[a], y[b], y[c]), 0.0)), np.floor(min(max(y[a], y[b], y[c]), last_row))
        if not ((left <= right) & (top <= bottom)):
            continue
        pixels = (right - left + 1) * (bottom - top + 1)
        pixels_left -= pixels
        if pixels_left < 0 and pixels > _SMALL_FACE_PX:
            continue
        ux, uy, uz, vx, vy, vz = x[b] - x[a], y[b] - y[a], z[b] - z[a], x[c] - x[a], y[c] - y[a], z[c] - z[a]
        nx, ny, nz = uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx
        light = 0.35 + 0.65 * abs(nx * _LAMP[0] + ny * _LAMP[1] + nz * _LAMP[2]) / np.sqrt(nx * nx + ny * ny + nz * nz)
        # One loop without branches: a face has a pixel or two, so the processor would guess most of them wrong.
        row, column, ax, ay, az = top, left, x[a], y[a], z[a]
        for _ in range(int(pixels)):
            dx, dy, i, j = column - ax, row - ay, np.uint32(row), np.uint32(column)
            u, v = (dx * vy - dy * vx) / nz, (dy * ux - dx * uy) / nz
            depth, old_depth, old_light = np.float32(az + u * uz + v * vz), layer[0, i, j], layer[1, i, j]
            nearer = (u >= 0) & (v >= 0) & (u + v <= 1) & (depth >= 0) & (depth < old_depth)
            layer[0, i, j], layer[1, i, j] = depth if nearer else old_depth, np.float32(light) if nearer else old_light
            row, column = row + (column >= right), left if column >= right else column + 1


def _shaded(layers: Float[np.ndarray, "2 2 rows columns"], poking: float) -> UInt8[np.ndarray, "rows columns 3"]:
    colours = np.full((*layers.shape[2:], 3), _PAPER, np.uint8)
    covered = np.flatnonzero(np.isfinite(layers[:, 0].min(axis=0)))
    (skin_depth, skin_light), (cloth_depth, cloth_light) = layers.reshape(2, 2, -1).take(covered, axis=2)
    on_skin, on_cloth = np.isfinite(skin_depth), np.isfinite(cloth_depth)
    pokes = on_cloth & (skin_depth < cloth_depth - poking)
    veil = np.where(on_skin, _VEIL * (on_cloth & ~pokes), 1)
    skin_light, cloth_light = (1 - veil) * np.minimum(skin_light, 1), veil * np.minimum(cloth_light, 1)
    shares = np.array([cloth_light, skin_light * ~pokes, skin_light * pokes])
    colours.reshape(-1, 3)[covered] = shares.T @ np.array([_CLOTH, _SKIN, _POKING])
    return colours
