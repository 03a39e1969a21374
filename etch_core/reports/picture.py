"""A picture of a body inside its scan, drawn with rays: no browser and no OpenGL.

Three views stand the person upright. The scan is a grey veil and the body is blue; where the body comes out of a
meshed scan by more than a centimetre, it is red. Bare points are dark dots.
"""

import io
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from PIL import Image

from etch_core.body.skeleton import JOINT
from etch_core.mesh import Mesh, unit
from etch_core.rays import RayCaster

_HEIGHT_PX = 420
_MAX_DOTS = 12_000
_VIEW_TURNS = (0.0, 0.5 * np.pi, np.pi)
_PAPER, _CLOTH, _DOT = np.array([255.0, 255, 255]), np.array([215.0, 213, 208]), np.array([50.0, 50, 50])
_SKIN, _POKING = np.array([64.0, 140, 225]), np.array([226.0, 74, 60])
_VEIL = 0.42
_POKING_M = 0.01


@dataclass(frozen=True, eq=False)
class _Layer:
    depth: Float[np.ndarray, "pixels"]
    light: Float[np.ndarray, "pixels 1"]


def picture_png(scan: Mesh, body: Mesh, joints: Float[np.ndarray, "joints 3"]) -> bytes:
    """The scan, the body and its joints are in metres, in one frame."""
    axes, centre = upright_axes(joints), body.vertices.mean(axis=0)
    body = Mesh((body.vertices - centre) @ axes.T, body.faces)
    shown = scan.vertices if scan.has_faces else scan.vertices[:: -(-len(scan.vertices) // _MAX_DOTS)]
    scan = Mesh((shown - centre) @ axes.T, scan.faces)
    # A little more than the body, whatever else the scan holds.
    reach = np.abs(body.vertices).max() + 0.5
    framed = np.concatenate([body.vertices, scan.vertices[np.abs(scan.vertices).max(axis=1) < reach]])
    surfaces = [(RayCaster(mesh), unit(mesh.face_vectors())) for mesh in (body, scan) if mesh.has_faces]
    pixel_m = max(np.ptp(framed[:, 1]), 0.6 * np.ptp(framed, axis=0).max()) * 1.06 / _HEIGHT_PX

    views = []
    for turn in _VIEW_TURNS:
        view = np.array([[np.cos(turn), 0, -np.sin(turn)], [0, -1, 0], [-np.sin(turn), 0, -np.cos(turn)]])
        seen = framed @ view.T
        size = np.array([int(np.ptp(seen[:, 0]) / pixel_m) + 24, _HEIGHT_PX])
        corner = np.append((seen.min(axis=0) + seen.max(axis=0))[:2] / 2 - size * pixel_m / 2, seen[:, 2].min() - 0.1)
        rows, columns = np.divmod(np.arange(size.prod()), size[0])
        origins = (corner + pixel_m * np.column_stack([columns, rows, np.zeros(len(rows))])) @ view
        skin, *cloth = (_look(caster, normals, origins, view) for caster, normals in surfaces)
        on_skin = np.isfinite(skin.depth)[:, None]
        colours = np.where(on_skin, _SKIN * skin.light, _PAPER)
        if cloth:
            veil = _CLOTH * cloth[0].light
            veiled = np.where(on_skin, _VEIL * veil + (1 - _VEIL) * colours, veil)
            colours = np.where(np.isfinite(cloth[0].depth)[:, None], veiled, colours)
            colours = np.where((skin.depth < cloth[0].depth - _POKING_M)[:, None], _POKING * skin.light, colours)
        else:
            dots = scan.vertices @ view.T - corner
            at = np.rint(dots[:, :2] / pixel_m).astype(int)
            inside = ((at >= 0) & (at < size)).all(axis=1)
            pixels = at[inside, 1] * size[0] + at[inside, 0]
            colours[pixels[dots[inside, 2] < skin.depth[pixels] + 2 * _POKING_M]] = _DOT
        views.append(colours.reshape(size[1], size[0], 3))
    file = io.BytesIO()
    Image.fromarray(np.concatenate(views, axis=1).astype(np.uint8)).save(file, "PNG", compress_level=3)
    return file.getvalue()


def upright_axes(joints: Float[np.ndarray, "joints 3"]) -> Float[np.ndarray, "3 3"]:
    def midway(part: str) -> Float[np.ndarray, "3"]:
        return np.asarray((joints[JOINT[f"left_{part}"]] + joints[JOINT[f"right_{part}"]]) / 2)

    up = unit(midway("shoulder") - (midway("hip") + midway("knee")) / 2)
    left = sum(joints[JOINT[f"left_{part}"]] - joints[JOINT[f"right_{part}"]] for part in ("hip", "shoulder"))
    forward = unit(np.cross(left, up))
    return np.array([np.cross(up, forward), up, forward])


def _look(
    caster: RayCaster,
    normals: Float[np.ndarray, "faces 3"],
    origins: Float[np.ndarray, "pixels 3"],
    view: Float[np.ndarray, "3 3"],
) -> _Layer:
    hits = caster.cast(origins, np.broadcast_to(view[2], origins.shape))
    lamp = unit(np.array([0.3, 0.4, 1.0]) @ view)
    return _Layer(hits.distance, 0.35 + 0.65 * np.abs(normals[hits.face] @ lamp)[:, None])
