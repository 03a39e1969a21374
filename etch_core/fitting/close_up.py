"""A dense sample of one small part of a scan.

What a face or a point contributes depends only on its index. A part that moves by a hair therefore keeps its sample,
and the fit follows the scan through rigid moves and changes of unit.
"""

import numpy as np
from jaxtyping import Float, Int

from etch_core.mesh import Mesh, SurfacePoints, lengths

_MOST_POINTS = 3000
_IRRATIONALS = 1.22074408460576 ** -np.arange(1.0, 4)


def close_up(
    scan: Mesh, centre: Float[np.ndarray, "3"], radius: float, spacing: float
) -> Float[np.ndarray, "points 3"]:
    """The points within a ball, in an order of which any prefix is a fair sample. `spacing` is for a mesh."""
    # A slab first, which takes no memory to speak of, however large the scan is.
    xs = scan.vertices[:, 0]
    inside = np.flatnonzero((xs > centre[0] - radius) & (xs < centre[0] + radius))
    inside = inside[lengths(scan.vertices[inside] - centre) < radius]
    if not scan.has_faces:
        return np.asarray(scan.vertices[inside[np.argsort(even_draws(inside)[:, 0])[:_MOST_POINTS]]])
    is_inside = np.zeros(len(xs), bool)
    is_inside[inside] = True
    corners = is_inside[scan.faces]
    faces = np.flatnonzero(corners[:, 0] | corners[:, 1] | corners[:, 2])
    wanted = lengths(Mesh(scan.vertices, scan.faces[faces]).face_vectors()) / 2 / spacing**2
    # Thinned by a whole factor, so that the density seldom depends on what is in the ball.
    counts = (wanted / (1 + wanted.sum() // _MOST_POINTS) + even_draws(faces)[:, 0]).astype(np.int64)
    chosen = np.repeat(faces, counts)
    order, u, v = even_draws(1009 * chosen + np.arange(len(chosen)) - np.repeat(np.cumsum(counts) - counts, counts)).T
    weights = np.column_stack([np.minimum(u, v), np.abs(u - v), 1 - np.maximum(u, v)])
    points = SurfacePoints(scan.faces[chosen], weights).interpolate(scan.vertices)[np.argsort(order)]
    return np.asarray(points[lengths(points - centre) < radius])


def even_draws(indices: Int[np.ndarray, "indices"]) -> Float[np.ndarray, "indices 3"]:
    """Those of any run of indices fill the unit cube evenly."""
    return np.asarray(indices[:, None] * _IRRATIONALS % 1)
