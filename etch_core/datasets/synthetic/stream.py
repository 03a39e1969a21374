"""Training examples straight from the generator, each a new person, at a fraction of the cost of a dataset row.

They skip the tightness vectors, and take each label from the nearest vertex in the rest pose's geodesics.
"""

from functools import cache

import numpy as np
from jaxtyping import Int
from scipy.spatial import KDTree

from etch_core.body.model import open_body
from etch_core.body.skeleton import BODY_JOINTS
from etch_core.datasets.rows import DEFAULT_POINTS
from etch_core.datasets.synthetic.anatomy import anatomy_of
from etch_core.datasets.synthetic.outfits import random_accessories, random_outfit
from etch_core.datasets.synthetic.people import dress, random_betas, random_sway, with_random_hands
from etch_core.datasets.synthetic.postures import varied_pose
from etch_core.datasets.synthetic.variety import resized, varied_figures
from etch_core.datasets.synthetic.visibility import is_visible, join
from etch_core.datasets.synthetic.wardrobe import sewn_clothes
from etch_core.mesh import Mesh, unit
from etch_core.rays import RayCaster
from etch_core.scans.sampling import sample_points
from etch_core.targets.geodesics import nearest_sources
from etch_core.training.examples import WINDOW_FRAMES, Example

# Raise this whenever a seed stops giving the example that it gave.
STREAM_VERSION = 4
_OUTFIT_SHARES = {"sewn": 0.64, "tight": 0.1, "casual": 0.06, "baggy": 0.04, "skirt": 0.04, "dress": 0.06, "coat": 0.06}
_DRAWS_PER_PERSON = 6
_LABELLED_EVERY = 4


def varied_person(rng: np.random.Generator) -> tuple[Mesh, Mesh]:
    """The body, and every layer of it and its clothes."""
    model, name = open_body(), str(rng.choice(list(_OUTFIT_SHARES), p=list(_OUTFIT_SHARES.values())))
    anatomy, sway = anatomy_of(model), random_sway(rng)
    outfit = random_accessories(anatomy, rng) if name == "sewn" else resized(random_outfit(anatomy, rng, name), rng)
    pose = with_random_hands(varied_pose(rng), rng)
    pose[BODY_JOINTS:] += rng.normal(0, rng.uniform(0, 0.15), pose[BODY_JOINTS:].shape)
    figures = varied_figures(random_betas(model, rng), pose, outfit, rng)
    sewn = sewn_clothes(figures.body, unit(sway - [0, 1, 0]), rng) if name == "sewn" else []
    return figures.body.posed, join([dress(figures.dummy, outfit, sway), *sewn])


def generate_example(rng: np.random.Generator) -> Example:
    model, (body, layers) = open_body(), varied_person(rng)
    caster, seen, wanted, share = RayCaster(layers), np.empty((0, 6)), DEFAULT_POINTS, 0.6
    while wanted > 0:
        sample = sample_points(layers, int(wanted / share) + 200, rng)
        visible = is_visible(caster, sample.points, sample.normals)
        seen = np.vstack([seen, np.hstack([sample.points, sample.normals])[visible]])
        wanted, share = DEFAULT_POINTS - len(seen), 0.9 * visible.mean()
    points, normals = np.hsplit(seen[:DEFAULT_POINTS], 2)
    nearest = KDTree(body.vertices[::_LABELLED_EVERY], balanced_tree=False).query(points, eps=0.5)[1]
    label = _rest_labels()[_LABELLED_EVERY * nearest]
    return Example.packed(points, normals, label, model.landmarks.interpolate(body.vertices))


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
