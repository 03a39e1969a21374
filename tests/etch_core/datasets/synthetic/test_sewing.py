import numpy as np
import pytest
from scipy.spatial import KDTree

from etch_core.body.model import open_body
from etch_core.body.skeleton import JOINT
from etch_core.datasets.synthetic.anatomy import ANKLE, CHEST, HIP, KNEE, NECK, WAIST, WRIST, anatomy_of
from etch_core.datasets.synthetic.draping import Fabric, Figure, drape
from etch_core.datasets.synthetic.sewing import Cut, sew_skirt, sew_top, sew_trousers
from etch_core.datasets.synthetic.variety import posed_figure
from etch_core.datasets.synthetic.wardrobe import sewn_clothes

DOWN, BARE = np.array([0.0, -1, 0]), np.zeros(7000)
STRAIGHT = Cut((0.02, 0.02), 0.3, 0.0, 1.0, False)


def figure_in(**turns) -> Figure:
    body, pose = open_body(), np.zeros((52, 3))
    for joint, turn in turns.items():
        pose[JOINT[joint]] = turn
    rest = body.template.astype(np.float64)
    return posed_figure(rest, body.joint_regressor @ rest, 1.0, pose)


def test_a_straight_skirt_is_as_wide_as_the_widest_place_above_plus_its_ease():
    figure, anatomy = figure_in(), anatomy_of(open_body())

    cloth = sew_skirt(figure, WAIST, KNEE + 0.5, STRAIGHT).cloth.vertices

    covered = (anatomy.level < WAIST) & (anatomy.level > KNEE + 0.5)
    hem = cloth[cloth[:, 1] == cloth[:, 1].min()]
    assert hem[:, 0].max() == pytest.approx(anatomy.rest[covered, 0].max() + 0.02, abs=0.004)
    assert hem[:, 2].min() == pytest.approx(anatomy.rest[covered, 2].min() - 0.02, abs=0.004)


def test_a_straight_top_does_not_follow_the_waist():
    figure, anatomy = figure_in(), anatomy_of(open_body())

    cloth = sew_top(figure, NECK, 0.3, HIP, WRIST, STRAIGHT, STRAIGHT).cloth.vertices

    def back_at(points, level):
        height = anatomy.rest[np.abs(anatomy.level - level).argmin(), 1]
        return points[np.abs(points[:, 1] - height) < 0.02, 2].min()

    assert back_at(anatomy.rest, WAIST) > back_at(anatomy.rest, CHEST) + 0.015
    assert back_at(cloth, WAIST) < back_at(cloth, CHEST) + 0.002


def test_the_crotch_of_trousers_hangs_by_its_drop():
    figure = figure_in()
    high, low = (sew_trousers(figure, WAIST, ANKLE, drop_m, STRAIGHT, STRAIGHT) for drop_m in (0, 0.05))

    assert (high.cloth.vertices - low.cloth.vertices)[:, 1].max() == pytest.approx(0.05, abs=0.002)


def test_a_sleeve_comes_to_rest_on_the_arm_and_hangs_below_it():
    figure, anatomy = figure_in(), anatomy_of(open_body())
    sewn = sew_top(figure, NECK, 0.3, HIP, WRIST, STRAIGHT, STRAIGHT)

    draped = drape(sewn, Fabric(0.002, 0.5, 0.01), figure, BARE + 0.003, DOWN)

    facing = np.where(np.abs(anatomy.reach[draped.over] - 1) < 0.4, figure.posed_normals[draped.over, 1], 0)
    assert np.median(draped.gap_m[facing > 0.9]) == pytest.approx(0.003, abs=0.001)
    assert np.median(draped.gap_m[facing < -0.9]) > 0.03


@pytest.mark.parametrize("seed", range(6))
def test_clothes_follow_a_pose_and_stay_outside_the_skin(seed):
    figure = figure_in(left_hip=(-0.9, 0, 0.2), left_knee=(1, 0, 0), right_shoulder=(0, 0, 0.7), spine2=(0.3, 0.2, 0))

    worn = sewn_clothes(figure, DOWN, np.random.default_rng(seed))

    cloth = np.vstack([garment.vertices[np.unique(garment.faces)] for garment in worn])
    distance_m, nearest = KDTree(figure.posed.vertices).query(cloth)
    height_m = ((cloth - figure.posed.vertices[nearest]) * figure.posed_normals[nearest]).sum(axis=1)
    assert np.mean(height_m < -0.005) < 0.04
    assert 0.004 < np.median(distance_m) < 0.06
    assert distance_m.max() < 0.45
