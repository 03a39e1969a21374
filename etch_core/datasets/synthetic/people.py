"""Dressed people with their true bodies. The same seed gives the same person."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from etch_core.body.model import BodyModel, BodyParameters, open_body, stature_m
from etch_core.body.posing import pose_body
from etch_core.body.skeleton import BODY_JOINTS, HAND_JOINTS, RELAXED_CURL, hands_pose
from etch_core.datasets.source import Frame, TrueBody
from etch_core.datasets.synthetic.anatomy import anatomy_of
from etch_core.datasets.synthetic.cloth import Wearer
from etch_core.datasets.synthetic.outfits import Outfit, random_outfit
from etch_core.datasets.synthetic.poses import random_pose
from etch_core.datasets.synthetic.visibility import join, outer_surface
from etch_core.mesh import Mesh, unit

STATURE_RANGE_M = (1.4, 2.1)
_MAX_BETAS = 32


@dataclass(frozen=True, eq=False)
class Person:
    model: BodyModel
    betas: Float[np.ndarray, "betas"]
    outfit: Outfit

    def true_body(self, pose: Float[np.ndarray, "52 3"]) -> TrueBody:
        """The pose is SMPL-H's; a model without fingers ignores them."""
        full_pose = self.model.relaxed_pose()
        full_pose[:BODY_JOINTS] = pose[:BODY_JOINTS]
        if self.model.has_hands:
            full_pose[-2 * HAND_JOINTS :] = pose[BODY_JOINTS:]
        parameters = BodyParameters(self.betas, full_pose, np.zeros(3))
        posed = pose_body(self.model, parameters)
        return TrueBody(posed.mesh, posed.joints[:BODY_JOINTS], self.model.marker_vertices, parameters)

    def frame(self, pose: Float[np.ndarray, "52 3"], sway: Float[np.ndarray, "3"]) -> Frame:
        body = self.true_body(pose)
        return Frame(outer_surface(dress(body.mesh, self.outfit, sway)), body)


def dress(body: Mesh, outfit: Outfit, sway: Float[np.ndarray, "3"]) -> Mesh:
    """Every layer, hidden parts included. +Y is up, and `sway` is added to the direction in which cloth falls."""
    wearer = Wearer(body, body.vertex_normals(), unit(sway - [0, 1, 0]))
    return join([piece.wrap(wearer) for piece in outfit.pieces])


def random_betas(model: BodyModel, rng: np.random.Generator) -> Float[np.ndarray, "betas"]:
    count = min(model.shapedirs.shape[2], _MAX_BETAS)
    while True:
        betas = (rng.normal(size=count) * rng.uniform(0.7, 1.3)).clip(-3.2, 3.2)
        if STATURE_RANGE_M[0] <= stature_m(model, betas) <= STATURE_RANGE_M[1]:
            return betas


def random_person(rng: np.random.Generator, model: BodyModel | None = None) -> Person:
    model = model or open_body()
    return Person(model, random_betas(model, rng), random_outfit(anatomy_of(model), rng))


def with_random_hands(pose: Float[np.ndarray, "22 3"], rng: np.random.Generator) -> Float[np.ndarray, "52 3"]:
    """Mostly relaxed; a quarter of people hold them anywhere from flat to a fist."""
    curls = rng.normal(RELAXED_CURL, 0.08, 2) if rng.random() < 0.75 else rng.random() + rng.normal(0, 0.1, 2)
    return np.concatenate([pose, hands_pose(*curls.clip(0, 1))])


def random_sway(rng: np.random.Generator) -> Float[np.ndarray, "3"]:
    return rng.normal(0, 0.6 if rng.random() < 0.2 else 0.1, 3)


def dressed_person(seed: int, model: BodyModel | None = None) -> Frame:
    # Drawn apart, so that two body models get the same poses from the same seeds.
    pose_rng, person_rng = np.random.default_rng(seed).spawn(2)
    pose = with_random_hands(random_pose(pose_rng), pose_rng)
    return random_person(person_rng, model).frame(pose, random_sway(pose_rng))
