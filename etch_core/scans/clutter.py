"""Finds the person among what else a scanner saw: a floor, a turntable, stray points and things that stand apart.

The scan's unit is not known yet, so every length here is a share of the points' own radius.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from etch_core.jit import kernel
from etch_core.mesh import Mesh, lengths, unit
from etch_core.scans.sampling import sample_points
from etch_core.scans.units import radius

Points = Float[np.ndarray, "points 3"]
MIN_POINTS = 300
_MOST_SAMPLED, _MOST_COMPARED = 200_000, 15_000
_FAR_RADII = 5.0

_MOST_PLANES, _TRIED_PLANES, _PLANE_POINTS = 4, 200, 1000
_FLATNESS, _LEAST_PLANE_SHARE = 0.015, 0.04
# A turntable is lower than this share of the person on it, and this much of its rim has nothing on it.
_HIGHEST_STAND, _LEAST_BARE_SHARE = 0.3, 0.6
_LEAST_PASSING = 3

_NEIGHBOURS, _LONELY, _USUAL_POINTS = 6, 0.18, 5000
_APART, _PIECE_POINTS = 0.6, 400
# One view may show the end of a limb, and hide the rest of it.
_LIMB_REACH, _LIMB_SHARE = 1.5, 0.15
_WORN = 0.15


@dataclass(frozen=True, eq=False)
class Sorted:
    person: Points
    """In random order."""
    apart: Points
    """The largest other thing that touches the person nowhere. It may be empty."""
    clutter_share: float
    most_points: int | None = None

    def joined(self) -> "Sorted":
        """With what lies apart taken to be more of the person."""
        both = np.random.default_rng(0).permutation(np.vstack([self.person, self.apart]))
        kept_share = min(1, (1 - self.clutter_share) * len(both) / len(self.person))
        return Sorted(both[: self.most_points], both[:0], 1 - kept_share)

    def around(self, body: Points) -> "Sorted":
        """Joined, if this body lies in what is apart."""
        inside = len(self.apart) and np.median(KDTree(body).query(self.apart)[0]) < _WORN * radius(body)
        return self.joined() if inside else self


def sort_scan(scan: Mesh, count: int) -> Sorted:
    """The person gets about `count` points, if the scan has that many."""
    sample = sample_points(scan, count, np.random.default_rng(0)).points
    found = _sorted(sample)
    if len(sample) == count and found.clutter_share > 0.1:
        more = min(int(1.05 * count / (1.001 - found.clutter_share)), _MOST_SAMPLED)
        found = _sorted(sample_points(scan, more, np.random.default_rng(0)).points)
    return Sorted(found.person[:count], found.apart[:count], found.clutter_share, count)


def _sorted(sample: Points) -> Sorted:
    points = _off_planes(sample)
    some = points[:_MOST_COMPARED]
    # What is far beyond the reach of any limb would decide the radius.
    is_far = (distance := _from_middle(some)) > _FAR_RADII * np.median(distance)
    (person, near_other), (far_other, _) = _pieces(some[~is_far]), _pieces(some[is_far])
    return Sorted(person, max(near_other, far_other, key=len), 1 - len(person) / len(some) * len(points) / len(sample))


def _from_middle(points: Points) -> Float[np.ndarray, "points"]:
    # The medoid of a few points is unmoved by strays, as a median is, and unlike one it turns with the scan.
    few = points[:64]
    return lengths(points - few[lengths(few[:, None] - few).sum(axis=1).argmin()])


def _off_planes(points: Points) -> Points:
    for _ in range(_MOST_PLANES):
        if (above := _above_support(points)) is None:
            break
        points = points[above]
    return points


def _above_support(points: Points) -> Bool[np.ndarray, "points"] | None:
    """Tries the few planes that hold the most points."""
    if len(points) < _PLANE_POINTS // 4:
        return None
    centred = points - points[0]
    some, tolerance = centred[:_PLANE_POINTS], _FLATNESS * float(np.median(_from_middle(centred[:_PLANE_POINTS])))
    # Each plane goes through a point and two of its neighbours, which share its surface far more often than any two.
    near = some[KDTree(some).query(some[:_TRIED_PLANES], 24)[1]]
    rank = 3 + np.arange(_TRIED_PLANES) % 20
    first, second, third = near[:, 0], near[np.arange(_TRIED_PLANES), rank], near[np.arange(_TRIED_PLANES), rank + 1]
    normals = unit(np.cross(second - first, third - first))
    on_plane = np.abs(normals @ some.T - (normals * first).sum(axis=1, keepdims=True)) < tolerance
    on_plane &= normals.any(axis=1, keepdims=True)
    for _ in range(_MOST_PLANES):
        members = on_plane[on_plane.sum(axis=1).argmax()].copy()
        if members.mean() < _LEAST_PLANE_SHARE:
            break
        if (above := _above(centred, some[members], tolerance)) is not None:
            return above
        on_plane[on_plane[:, members].sum(axis=1) > 0.3 * on_plane.sum(axis=1)] = False
    return None


def _above(points: Points, members: Points, tolerance: float) -> Bool[np.ndarray, "points"] | None:
    """What stands on the plane of `members`, unless that is only a flat part of a person, such as a back or a hem."""
    some = points[: 5 * _PLANE_POINTS]
    for _ in range(3):
        centre = members.mean(axis=0)
        axes = np.linalg.eigh((members - centre).T @ (members - centre))[1]
        height = (some - centre) @ axes[:, 0]
        noise = 1.5 * np.median(np.abs(height[np.abs(height) < 3 * tolerance]))
        thickness = max(3 * noise, 0.2 * tolerance)
        members, off_plane = some[np.abs(height) < thickness], height[np.abs(height) >= thickness]
        if not (noise < 1.3 * tolerance and len(off_plane)):
            return None
    # The side that reaches farther is up. A few strays do not count.
    sign = np.sign(np.quantile(off_plane, [0.1, 0.9]).sum())
    height, (below, reach) = sign * height, np.quantile(sign * off_plane, [0.1, 0.9])
    # A curved surface leaves its tangent plane gradually; a floor has a sharp edge.
    gradual = np.sum(np.abs(off_plane) < 2 * thickness) > 0.2 * len(members)
    if gradual or reach < 10 * thickness or -below > _HIGHEST_STAND * reach:
        return None
    # A skirt rises from the rim of its closed hem; little rises from the rim of a floor.
    rim = members[np.argsort(-lengths(members - centre))[: len(members) // 5 + 1]]
    if np.mean(KDTree(some[height > thickness]).query(rim, [3])[0] > 0.08 * reach) < _LEAST_BARE_SHARE:
        return None
    if _passes_through((some - centre) @ axes[:, 1:] / reach, height / reach, thickness / reach):
        return None
    return np.asarray(sign * (points - centre) @ axes[:, 0] > thickness)


def _passes_through(
    across: Float[np.ndarray, "points 2"], height: Float[np.ndarray, "points"], thickness: float
) -> bool:
    """Whether what rises from a plane goes on below it, as a limb does beside a crate. The person is 1 tall."""
    over, under = ((thickness < side) & (side < thickness + 0.06) for side in (height, -height))
    under[under] = KDTree(across[over]).query(across[under])[0] < 0.04
    if under.sum() < _LEAST_PASSING:
        return False
    # A turntable's own side lies under the edge of its top, where the plane's points are still dense.
    on_plane = KDTree(across[np.abs(height) < thickness])
    usual, around = (on_plane.query(places, [20])[0][:, 0] for places in (on_plane.data[:100], across[under]))
    depths = height[under][around > 2 * np.median(usual)]
    # The floor under a thin one is all at one depth.
    return bool(len(depths) >= _LEAST_PASSING and depths.std() > 0.008)


def _without_lonely(points: Points) -> Points:
    size = radius(points)
    rows = np.ascontiguousarray((points - points[0]).T / max(size, 1e-300), np.float32)
    # A sparse cloud is no cloud of strays.
    reach = _LONELY * max(1, _USUAL_POINTS / len(points)) ** 0.5
    return np.compress(_have_neighbours(rows, reach), points, axis=0)


@kernel
def _have_neighbours(rows: Float[np.ndarray, "3 points"], reach: float) -> Bool[np.ndarray, "points"]:
    """Counts a block at a time and stops at enough, which on a surface is several times quicker than a tree."""
    xs, ys, zs, reach2 = rows[0], rows[1], rows[2], np.float32(reach**2)
    enough = np.zeros(len(xs), np.bool_)
    for point in range(len(xs)):
        x, y, z, found = xs[point], ys[point], zs[point], 0
        for start in range(0, len(xs), 512):
            for other in range(np.uint32(start), np.uint32(min(start + 512, len(xs)))):
                found += (xs[other] - x) ** 2 + (ys[other] - y) ** 2 + (zs[other] - z) ** 2 <= reach2
            if found > _NEIGHBOURS:
                enough[point] = True
                break
    return enough


def _pieces(points: Points) -> tuple[Points, Points]:
    """Among groups of points that no short step joins: the largest with its limbs, and the largest other."""
    if len(points) < _PIECE_POINTS or len(points := _without_lonely(points)) == 0:
        return points, points[:0]
    some = points[:_PIECE_POINTS]
    tree = KDTree(some)
    steps = tree.query_pairs(_APART * radius(some), output_type="ndarray")
    count, piece = connected_components(coo_array((np.ones(len(steps)), steps.T), (len(some),) * 2), directed=False)
    if count == 1:
        return points, points[:0]
    sizes = np.bincount(piece)
    main = some[piece == sizes.argmax()]
    near = np.unique(piece[KDTree(main).query(some)[0] < _LIMB_REACH * radius(main)])
    kept = np.isin(np.arange(count), near) & (sizes < _LIMB_SHARE * len(some)) | (np.arange(count) == sizes.argmax())
    piece = piece[tree.query(points)[1]]
    return points[kept[piece]], points[~kept[piece] & (piece == (sizes * ~kept).argmax())]
