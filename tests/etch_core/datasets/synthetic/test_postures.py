import numpy as np

from etch_core.body.skeleton import JOINT
from etch_core.datasets.synthetic.postures import varied_pose


def test_poses_reach_deep_arches_and_high_kicks_on_both_sides_but_no_knee_bends_backwards():
    rng = np.random.default_rng(0)
    poses = np.array([varied_pose(rng) for _ in range(500)])

    arch = poses[:, [JOINT["spine1"], JOINT["spine2"], JOINT["spine3"]], 0].sum(axis=1)
    assert 0.01 < np.mean(arch < -1) < 0.1
    for side in ("left", "right"):
        assert poses[:, JOINT[f"{side}_hip"], 0].min() < -1.9
        assert poses[:, JOINT[f"{side}_knee"], 0].min() > -0.5
