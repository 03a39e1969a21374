import numpy as np
import pytest

from etch_core.body.model import BodyParameters, open_body
from etch_core.body.posing import pose_body
from etch_core.datasets.synthetic.anatomy import anatomy_of
from etch_core.datasets.synthetic.outfits import random_outfit
from etch_core.datasets.synthetic.people import random_betas, with_random_hands
from etch_core.datasets.synthetic.poses import random_pose
from etch_core.datasets.synthetic.variety import varied_figures
from etch_core.mesh import lengths


@pytest.mark.parametrize("seed", range(4))
def test_a_varied_body_is_near_the_open_body_and_its_clothes_lie_elsewhere_but_not_inside_it(seed):
    rng, model = np.random.default_rng(seed), open_body()
    betas, pose = random_betas(model, rng), with_random_hands(random_pose(rng), rng)
    outfit = random_outfit(anatomy_of(model), rng, "baggy")

    figures = varied_figures(betas, pose, outfit, rng)

    plain = pose_body(model, BodyParameters(betas, pose, np.zeros(3))).mesh
    assert 0 < lengths(figures.body.posed.vertices - plain.vertices).mean() < 0.06
    drift, ease_m = figures.dummy.vertices - figures.body.posed.vertices, outfit.pieces[0].ease_m.clip(0)
    assert lengths(drift)[ease_m > 0.005].mean() > 0.002
    assert ((drift * figures.body.posed_normals).sum(axis=1) + ease_m).min() > -0.0031
    fingertips = anatomy_of(model).reach > 2.7
    assert lengths(drift)[fingertips].max() < 0.4 * lengths(drift).max()
