"""Where on the body each vertex of a model lies, in the terms that a tailor uses."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array

from etch_core.body.model import BodyModel
from etch_core.body.skeleton import JOINT

SOLE, ANKLE, KNEE, HIP, WAIST, CHEST, NECK, CROWN = range(8)
SHOULDER, ELBOW, WRIST, FINGERTIP = range(4)


@dataclass(frozen=True, eq=False)
class Anatomy:
    rest: Float[np.ndarray, "vertices 3"]
    level: Float[np.ndarray, "vertices"]
    """Height, from SOLE to CROWN."""
    reach: Float[np.ndarray, "vertices"]
    """Distance sideways, from -1 on the midline through SHOULDER to FINGERTIP."""
    is_arm: Bool[np.ndarray, "vertices"]
    on_head: Float[np.ndarray, "vertices 3"]
    """Position in the head's box, from -1 to 1 on each axis."""
    neighbour_starts: Int[np.ndarray, "vertices+1"]
    neighbours: Int[np.ndarray, "edges"]


@lru_cache(maxsize=4)
def anatomy_of(model: BodyModel) -> Anatomy:
    rest = model.template.astype(np.float64)
    joints = model.joint_regressor @ rest

    def at(name: str, axis: int) -> float:
        return float(joints[JOINT[name], axis])

    armpit = at("left_shoulder", 1) - 0.11
    heights = [at(name, 1) for name in ("left_ankle", "left_knee", "left_hip", "spine1")]
    level = np.interp(rest[:, 1], [rest[:, 1].min(), *heights, armpit, at("neck", 1), rest[:, 1].max()], range(8))
    spans = [0, *(at(f"left_{name}", 0) for name in ("shoulder", "elbow", "wrist")), rest[:, 0].max()]
    reach = np.interp(np.abs(rest[:, 0]), spans, range(-1, 4))
    head = rest[(rest[:, 1] > at("head", 1) - 0.02) & (reach < -0.4)]
    on_head = (rest - (head.min(axis=0) + head.max(axis=0)) / 2) / (np.ptp(head, axis=0) / 2)
    edges = model.faces.ravel(), np.roll(model.faces, 1, axis=1).ravel()
    graph = csr_array((np.ones(model.faces.size), edges), shape=(len(rest), len(rest)))
    return Anatomy(rest, level, reach, (reach > 0.05) & (level > CHEST - 0.1), on_head, graph.indptr, graph.indices)
