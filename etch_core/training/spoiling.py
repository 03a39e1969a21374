"""The faults of real scans, added to an example each time that it is drawn."""

import numpy as np
from jaxtyping import Float

from etch_core.mesh import lengths, unit
from etch_core.training.examples import Example

NO_LABEL = 255
_FEWEST_POINTS = 400


def spoil(example: Example, rng: np.random.Generator) -> Example:
    """The result is in single precision, and centred again."""
    # Starting elsewhere gives other patches and other subsets, for less than a shuffle costs.
    first = int(rng.integers(len(example.points)))
    points, label = (np.concatenate([array[first:], array[:first]]) for array in (example.points, example.label))
    points = points.astype(np.float32)
    keep = np.ones(len(points), bool)
    if rng.random() < 0.2:
        for centre in points[: rng.integers(1, 6)]:
            keep &= lengths(points - centre) > rng.uniform(0.03, 0.14)
    if rng.random() < 0.15:
        # The vertices of a mesh, or a merged cloud, are denser in some places than in others.
        density = np.sin(points @ rng.normal(0, 5, (3, 3)) + rng.uniform(0, 7, 3)).mean(axis=1)
        keep &= rng.random(len(points)) < 0.6 + 0.6 * density
    if rng.random() < 0.06:
        facing = (
            np.roll(example.normals, -first, axis=0).astype(np.float32)
            @ unit(rng.normal(size=(rng.integers(1, 4), 3))).T
        )
        keep &= facing.max(axis=1) >= 0
    if rng.random() < 0.1:
        keep[int(np.exp(rng.uniform(np.log(500), np.log(5000)))) :] = False
    if _FEWEST_POINTS <= keep.sum() < len(keep):
        points, label = points[keep], label[keep]
    if rng.random() < 0.3:
        points += rng.standard_normal(points.shape, np.float32) * np.float32(0.008 * rng.random() ** 2)
    if rng.random() < 0.5:
        # Scanners ripple a surface by a few millimetres, over a few centimetres.
        phases = points @ rng.normal(0, 40, (3, 6)).astype(np.float32) + rng.uniform(0, 7, 6).astype(np.float32)
        points += np.sin(phases) @ rng.normal(0, rng.uniform(0, 0.0015), (6, 3)).astype(np.float32)
    if rng.random() < 0.12:
        clutter = _clutter(example, points, rng)[: len(points) // 4]
        replaced = rng.choice(len(points), len(clutter), replace=False)
        points[replaced], label[replaced] = clutter, NO_LABEL
    centre, scale = points.mean(axis=0), np.float32(rng.uniform(0.96, 1.04))
    return Example(scale * (points - centre), np.empty((0, 3)), label, scale * (example.landmarks - centre))


def _clutter(example: Example, points: Float[np.ndarray, "points 3"], rng: np.random.Generator) -> np.ndarray:
    """Stray points, or a round object against the body, mostly at the end of a limb."""
    if rng.random() < 0.3:
        return rng.normal(0, 0.4, (int(rng.uniform(0.001, 0.02) * len(points)), 3))
    tried = rng.integers(len(example.points), size=8)
    touched = tried[lengths(example.points[tried].astype(np.float32) * [1, 0.3, 1]).argmax()]
    radii = rng.uniform(0.04, 0.14) * np.exp(rng.normal(0, 0.25, 3) * (rng.random() < 0.5))
    centre = example.points[touched] + radii.mean() * example.normals[touched]
    count = int(len(points) * 2 * np.pi * radii.mean() ** 2)
    return np.asarray(centre + radii * unit(rng.normal(size=(count, 3))))
