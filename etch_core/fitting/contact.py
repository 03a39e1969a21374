"""Matches the whole skin to the scan, at the distance that the network predicts between them.

The skin is cut into patches, and each scan point belongs to its nearest vertex. The points of a patch lie off the skin
by a tightness that they share, which is known as well as the network knows it, and by folds that grow with it. Solving
for that tightness leaves a target and a 3 x 3 weight for the patch, so it joins the markers in the one solver:

- Bare skin has no tightness and no folds, and is held to the scan.
- Close cloth gives its form, which stops the skin sliding, but not its size.
- Loose cloth says next to nothing, so it cannot inflate the body.
- Skin that is outside the scan is pushed in, and skin that no point belongs to is left alone.

Only the body's normals are used, so a cloud does as well as a mesh.
"""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree
from scipy.special import expit, softmax

from etch_core.body.model import BodyModel, BodyParameters
from etch_core.fitting.markers import MarkerEstimates
from etch_core.fitting.nearest import nearest
from etch_core.fitting.rig import pose_rig, skin_rig
from etch_core.jit import kernel
from etch_core.mesh import Mesh, SurfacePoints, lengths, unit
from etch_core.networks.fast.patches import coordinate_rows, farthest_points

_PATCHES = 384
# Vertices that are this nearly the nearest share a point, or rounding would decide which patch it pulls.
_TIE_M = 0.001
# A patch hears from the markers about this near, and less from those that face another way.
_MARKER_REACH_M, _SAME_FACING = 0.05, 3.0
# At the first tightness, skin is as likely bare as not; the second is how slowly that changes.
_BARE_M, _BARE_BLUR_M = 0.004, 0.008
# The sigma of a patch's tightness: on bare skin, and what each metre of tightness adds to the network's own.
_BARE_SIGMA_M, _SIGMA_PER_TIGHTNESS = 0.002, 0.5
# The sigma of a single point about its patch's tightness, likewise.
_POINT_SIGMA_M, _FOLDS_PER_TIGHTNESS = 0.0008, 0.6
# Points of one patch err together, so any number of them is worth about this many.
_MOST_POINTS = 16.0
# Against the markers, which err together and so say less than their sigmas claim. Skin outside the scan weighs more.
_WEIGHT, _OUTSIDE_WEIGHT = 2.25, 3.2


@dataclass(frozen=True, eq=False)
class _Patches:
    model: BodyModel
    """Its landmarks are the markers, then the patches' centres."""
    centres: Int[np.ndarray, "patches"]
    of_vertex: Int[np.ndarray, "vertices"]
    around: Int[np.ndarray, "patches most"]
    """The vertices of each patch and of the near halves of its neighbours, padded with -1."""
    from_markers: Float[np.ndarray, "patches markers"]


def with_patches(model: BodyModel, markers: int) -> BodyModel:
    """The model whose landmarks `contact_targets` estimates."""
    return _patches(model, markers).model


def contact_targets(
    model: BodyModel, fit: BodyParameters, markers: MarkerEstimates, points: Float[np.ndarray, "points 3"]
) -> MarkerEstimates:
    """The markers, then where the scan puts each patch, as seen from this fit. One with no points has no weight."""
    count = len(markers.positions)
    patches = _patches(model, count)
    skin = pose_rig(skin_rig(model, fit), np.zeros(0), fit.pose, fit.transl).markers
    normals, centres = Mesh(skin, model.faces).vertex_normals(), skin[patches.centres]
    points = np.ascontiguousarray(points, np.float64)
    sums = _sums(points, nearest(points, centres), skin, normals, patches.around, patches.of_vertex)

    outward = unit(model.landmarks.interpolate(normals)[:count])
    beyond_m = ((markers.positions - model.landmarks.interpolate(skin)[:count]) * outward).sum(axis=1)
    sigma_m = 1 / lengths(np.einsum("mij,mj->mi", markers.whitening, outward))
    known = np.isfinite(beyond_m * sigma_m)
    shares = patches.from_markers[:, known] / patches.from_markers[:, known].sum(axis=1, keepdims=True)
    moves, whitening = _moves(sums, shares @ beyond_m[known], np.exp(shares @ np.log(sigma_m[known])))
    return MarkerEstimates(np.vstack([markers.positions, centres + moves]), np.vstack([markers.whitening, whitening]))


def _moves(
    sums: Float[np.ndarray, "patches 5 5"],
    beyond_m: Float[np.ndarray, "patches"],
    sigma_m: Float[np.ndarray, "patches"],
) -> tuple[Float[np.ndarray, "patches 3"], Float[np.ndarray, "patches 3 3"]]:
    """The network puts the skin `beyond_m` outside the fit's, give or take `sigma_m`."""
    count, normal = np.maximum(sums[:, 3, 3], 1e-9), sums[:, :3, 3]
    gap_m = sums[:, 3, 4] / count
    predicted_m = gap_m - beyond_m
    clothed = expit((predicted_m - _BARE_M) / _BARE_BLUR_M)
    # Cloth is never inside the skin, so a doubtful tightness near zero is more likely above it.
    tightness_m = clothed * sigma_m * np.logaddexp(0, predicted_m / sigma_m)
    of_patch = _BARE_SIGMA_M**2 + (clothed * (sigma_m + _SIGMA_PER_TIGHTNESS * predicted_m.clip(0))) ** 2
    scatter = (sums[:, 4, 4] / count - gap_m**2).clip(0)
    of_point = _POINT_SIGMA_M**2 + (_FOLDS_PER_TIGHTNESS * tightness_m) ** 2 + scatter
    of_point *= 1 + count / _MOST_POINTS

    absorbed = 1 / (count + of_point / of_patch)
    precision = sums[:, :3, :3] - absorbed[:, None, None] * normal[:, :, None] * normal[:, None]
    # The identity is a sigma of a metre, which keeps a flat patch from sliding without end.
    precision = precision / of_point[:, None, None] + np.eye(3)
    pull = sums[:, :3, 4] - (tightness_m + absorbed * count * (gap_m - tightness_m))[:, None] * normal
    moves = np.linalg.solve(precision, (pull / of_point[:, None])[..., None])[..., 0]
    weight = np.interp(gap_m, [-_POINT_SIGMA_M, _POINT_SIGMA_M], [_OUTSIDE_WEIGHT, _WEIGHT]) * (sums[:, 3, 3] > 0)
    return moves, weight[:, None, None] * np.linalg.cholesky(precision, upper=True)


@lru_cache(maxsize=4)
def _patches(model: BodyModel, markers: int) -> _Patches:
    rest, pins = model.template.astype(np.float64), model.landmarks
    centres = farthest_points(coordinate_rows(rest), len(rest), _PATCHES)
    # The joint that carries a vertex tells one inner thigh from the other.
    places = np.hstack([rest, 0.3 * model.skinning_weights @ (model.joint_regressor @ rest)])
    closest = KDTree(places[centres]).query(places, 2)[1]
    members = [np.flatnonzero((closest == patch).any(axis=1)) for patch in range(_PATCHES)]
    around = np.full((_PATCHES, max(map(len, members))), -1)
    for row, vertices in zip(around, members, strict=True):
        row[: len(vertices)] = vertices

    normals, added = Mesh(rest, model.faces).vertex_normals(), SurfacePoints.at_vertices(centres)
    apart = lengths(rest[centres, None] - pins.interpolate(rest)[:markers]) / _MARKER_REACH_M
    facing = normals[centres] @ unit(pins.interpolate(normals)[:markers]).T
    landmarks = SurfacePoints(
        np.vstack([pins.corners[:markers], added.corners]), np.vstack([pins.weights[:markers], added.weights])
    )
    from_markers = softmax(_SAME_FACING * facing - apart**2, axis=1) + 1e-12
    return _Patches(replace(model, landmarks=landmarks), centres, closest[:, 0].copy(), around, from_markers)


@kernel
def _sums(
    points: Float[np.ndarray, "points 3"],
    near_patch: Int[np.ndarray, "points"],
    skin: Float[np.ndarray, "vertices 3"],
    normals: Float[np.ndarray, "vertices 3"],
    around: Int[np.ndarray, "patches most"],
    patch_of_vertex: Int[np.ndarray, "vertices"],
) -> Float[np.ndarray, "patches 5 5"]:
    """Over each patch's points, the products of: the skin's normal, one, and the point's height above the skin."""
    sums, terms, squares = np.zeros((len(around), 5, 5)), np.ones(5), np.empty(around.shape[1])
    for point in range(len(points)):
        x, y, z = points[point, 0], points[point, 1], points[point, 2]
        near, count, least = near_patch[point], 0, np.inf
        for vertex in around[near]:
            if vertex < 0:
                break
            squares[count] = (x - skin[vertex, 0]) ** 2 + (y - skin[vertex, 1]) ** 2 + (z - skin[vertex, 2]) ** 2
            least = min(least, squares[count])
            count += 1
        reach, total = (np.sqrt(least) + _TIE_M) ** 2, 0.0
        for slot in range(count):
            total += max(reach - squares[slot], 0.0)
        for slot in range(count):
            if squares[slot] >= reach:
                continue
            vertex, share = around[near, slot], (reach - squares[slot]) / total
            terms[4] = 0.0
            for axis in range(3):
                terms[axis] = normals[vertex, axis]
                terms[4] += normals[vertex, axis] * (points[point, axis] - skin[vertex, axis])
            for i in range(5):
                for j in range(5):
                    sums[patch_of_vertex[vertex], i, j] += share * terms[i] * terms[j]
    return sums
