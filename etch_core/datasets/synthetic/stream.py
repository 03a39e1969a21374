"""Training examples straight from the generator, each a new person, at a fraction of the cost of a dataset row.

They skip the tightness vectors, and take each label from the nearest vertex in the rest pose's geodesics.
"""

from functools import cache

import numpy as np
from jaxtyping import Int
from scipy.spatial import KDTree

from etch_core.body.model import open_body
from etch_core.datasets.rows import DEFAULT_POINTS
from etch_core.datasets.synthetic.people import dress, random_person, random_sway, with_random_hands
from etch_core.datasets.synthetic.poses import random_pose
from etch_core.datasets.synthetic.visibility import is_visible
from etch_core.mesh import Mesh
from etch_core.rays import RayCaster
from etch_core.scans.sampling import sample_points
from etch_core.targets.geodesics import nearest_sources
from etch_core.training.examples import WINDOW_FRAMES, Example

_DRAWS_PER_PERSON = 6
_LABELLED_EVERY = 4


def generate_example(rng: np.random.Generator) -> Example:
    person = random_person(rng)
    body = person.true_body(with_random_hands(random_pose(rng), rng)).mesh
    layers = dress(body, person.outfit, random_sway(rng))
    caster, seen, wanted, share = RayCaster(layers), np.empty((0, 6)), DEFAULT_POINTS, 0.6
    while wanted > 0:
        sample = sample_points(layers, int(wanted / share) + 200, rng)
        visible = is_visible(caster, sample.points, sample.normals)
        seen = np.vstack([seen, np.hstack([sample.points, sample.normals])[visible]])
        wanted, share = DEFAULT_POINTS - len(seen), 0.9 * visible.mean()
    points, normals = np.hsplit(seen[:DEFAULT_POINTS], 2)
    nearest = KDTree(body.vertices[::_LABELLED_EVERY], balanced_tree=False).query(points, eps=0.5)[1]
    label = _rest_labels()[_LABELLED_EVERY * nearest]
    return Example.packed(points, normals, label, person.model.landmarks.interpolate(body.vertices))


class GeneratedSupply:
    """Makes a new person every few draws, since that costs several times what training on one does."""

    def __init__(self) -> None:
        self._window: list[Example] = []
        self._draws = 0

    def draw(self, rng: np.random.Generator) -> Example:
        if self._draws < 32 or self._draws % _DRAWS_PER_PERSON == 0:
            self._window = [*self._window[1 - WINDOW_FRAMES :], generate_example(rng)]
        self._draws += 1
        return self._window[rng.integers(len(self._window))]


@cache
def _rest_labels() -> Int[np.ndarray, "fine_vertices"]:
    body = open_body()
    return nearest_sources(Mesh(body.template.astype(np.float64), body.faces), body.marker_vertices).source
