"""The faults of real scans, added to an example each time that it is drawn."""

import numpy as np
from jaxtyping import Bool, Float, Int

from etch_core.body.markers import MARKERS
from etch_core.body.model import landmark_joints
from etch_core.body.skeleton import JOINT
from etch_core.mesh import lengths, unit
from etch_core.training.examples import Example

NO_LABEL = 255
Points = Float[np.ndarray, "points 3"]
Kept = Bool[np.ndarray, "points"]
_FEWEST_POINTS = 400
_ONE_VIEW_SHARE, _FEW_VIEWS_SHARE = 0.26, 0.04
# Wide enough that a surface's points leave no pixel empty, and deep enough that a slope does not hide itself.
_PIXEL_M, _HIDDEN_BEHIND_M = 0.02, 0.07
_LIMBS = [[JOINT[f"{side}_{part}"] for part in limb] for side in ("left", "right")
          for limb in (("wrist", "thumb1"), ("elbow", "wrist", "thumb1"), ("shoulder", "elbow", "wrist", "thumb1"),
                       ("ankle", "foot"), ("knee", "ankle", "foot"))] + [[JOINT["head"]]]  # fmt: skip


def spoil(example: Example, rng: np.random.Generator) -> Example:
    """The result is in single precision, and centred again. Floors and cameras take +Y to be up."""
    # Starting elsewhere gives other patches and other subsets, for less than a shuffle costs.
    first = int(rng.integers(len(example.points)))
    points, label = (np.concatenate([array[first:], array[:first]]) for array in (example.points, example.label))
    points = points.astype(np.float32)
    keep = _uncut(points, label, rng)
    if (way := rng.random()) < _ONE_VIEW_SHARE + _FEW_VIEWS_SHARE:
        normals = np.roll(example.normals, -first, axis=0).astype(np.float32)
        cameras = [_camera(rng) for _ in range(1 if way < _ONE_VIEW_SHARE else rng.integers(2, 4))]
        keep &= np.any([_seen(points, normals, camera, rng) for camera in cameras], axis=0)
        if rng.random() < 0.6:
            points += rng.standard_normal((len(points), 1), np.float32) * cameras[0][2] * rng.uniform(0, 0.008)
    elif rng.random() < 0.15:
        # The vertices of a mesh, or a merged cloud, are denser in some places than in others.
        density = np.sin(points @ rng.normal(0, 5, (3, 3)) + rng.uniform(0, 7, 3)).mean(axis=1)
        keep &= rng.random(len(points)) < 0.6 + 0.6 * density
    elif rng.random() < 0.1:
        keep[int(np.exp(rng.uniform(np.log(500), np.log(5000)))) :] = False
    if _FEWEST_POINTS <= keep.sum() < len(keep):
        points, label = points[keep], label[keep]
    if rng.random() < 0.25:
        points += rng.standard_normal(points.shape, np.float32) * np.float32(0.008 * rng.random() ** 2)
    if rng.random() < 0.4:
        # Scanners ripple a surface by a few millimetres, over a few centimetres.
        phases = points @ rng.normal(0, 40, (3, 6)).astype(np.float32) + rng.uniform(0, 7, 6).astype(np.float32)
        points += np.sin(phases) @ rng.normal(0, rng.uniform(0, 0.0015), (6, 3)).astype(np.float32)
    if rng.random() < 0.18:
        clutter = _clutter(example, points, rng)[: len(points) // 4]
        replaced = rng.choice(len(points), len(clutter), replace=False)
        points[replaced], label[replaced] = clutter, NO_LABEL
    # A scan of unknown scale is first tried at a guess.
    centre, scale = points.mean(axis=0), np.float32(np.exp(rng.normal(0, 0.025 if rng.random() < 0.75 else 0.08)))
    return Example(scale * (points - centre), np.empty((0, 3)), label, scale * (example.landmarks - centre))


def _uncut(points: Points, label: Int[np.ndarray, "points"], rng: np.random.Generator) -> Kept:
    """Holes, soles that went with the floor, a lost limb, or the edge of the scanner's reach."""
    keep = np.ones(len(points), bool)
    if rng.random() < 0.15:
        for centre in points[: rng.integers(1, 6)]:
            keep &= lengths(points - centre) > rng.uniform(0.03, 0.14)
    if rng.random() < 0.15:
        keep &= points[:, 1] > points[:, 1].min() + rng.uniform(0.005, 0.04)
    if (way := rng.random()) < 0.035:
        keep &= ~np.isin(landmark_joints()[:MARKERS], _LIMBS[rng.integers(len(_LIMBS))])[label]
    elif way < 0.07:
        height = points @ unit(rng.normal([0, 0.7, 0], [0.4, 1, 0.4])).astype(np.float32)
        keep &= height > np.quantile(height[:300], 0.35 * rng.random() ** 2)
    return keep


def _camera(rng: np.random.Generator) -> Float[np.ndarray, "3 3"]:
    """Rows: two axes of the picture, then the way to the camera, which is mostly about level."""
    towards = unit(rng.normal([0, 0.15, 0], [1, 0.3 if rng.random() < 0.85 else 1, 1]))
    across = unit(np.cross(towards, rng.normal(size=3)))
    return np.array([across, np.cross(towards, across), towards], np.float32)


def _seen(points: Points, normals: Points, camera: Float[np.ndarray, "3 3"], rng: np.random.Generator) -> Kept:
    """Points without normals are hidden by depth alone."""
    *picture, nearness = camera @ points.T
    row, column = (((axis - axis.min()) / _PIXEL_M).astype(np.int64) for axis in picture)
    nearest = np.full((row.max() + 2, column.max() + 2), -np.inf, np.float32)
    np.maximum.at(nearest.ravel(), row * nearest.shape[1] + column, nearness)
    nearest = np.maximum(nearest[:-1], nearest[1:])
    nearest = np.maximum(nearest[:, :-1], nearest[:, 1:])
    facing = np.where(normals.any(axis=1), normals @ camera[2], 1)
    # A depth camera's points thin out where the surface slants away; a mesh's do not.
    thinning = rng.random(len(points)) * (rng.uniform(0.5, 1) if rng.random() < 0.6 else 0)
    return np.asarray(
        (facing > np.maximum(thinning, rng.uniform(0, 0.2))) & (nearness > nearest[row, column] - _HIDDEN_BEHIND_M)
    )


def _clutter(example: Example, points: Points, rng: np.random.Generator) -> Float[np.ndarray, "clutter 3"]:
    """Stray points, what is left of a floor, or an object against the body, mostly at the end of a limb."""
    if (way := rng.random()) < 0.4:
        count = int(rng.uniform(0.001, 0.04) * len(points))
        return np.asarray(points[:count] + rng.normal(0, rng.uniform(0.03, 0.3), (count, 3)))
    if way < 0.55:
        spread = rng.uniform(0.04, 0.2)
        around = rng.normal(0, [spread, 0.004, spread], (int(rng.uniform(0.1, 1) * spread * len(points)), 3))
        return np.asarray(points[points[:, 1].argmin()] + around)
    tried = rng.integers(len(example.points), size=8)
    touched = tried[lengths(example.points[tried].astype(np.float32) * [1, 0.3, 1]).argmax()]
    radii = rng.uniform(0.04, 0.14) * np.exp(rng.normal(0, 0.5, 3) * (rng.random() < 0.6)).clip(0.2, 2.5)
    centre = example.points[touched] + radii.min() * example.normals[touched]
    count = int(len(points) * 2 * np.pi * radii.mean() ** 2)
    # From round to nearly a box.
    directions = rng.normal(size=(count, 3))
    surface = directions / np.linalg.norm(directions, ord=rng.choice([2, 2, 8]), axis=1, keepdims=True)
    return np.asarray(centre + radii * surface @ _camera(rng))
