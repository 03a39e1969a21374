"""Whether a fit can be trusted: the network's own doubt, and checks on the result that need no network."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree

from etch_core.body.markers import MARKERS
from etch_core.body.model import BodyModel, landmark_joints, stature_m
from etch_core.body.skeleton import JOINT
from etch_core.fitting.markers import MarkerEstimates
from etch_core.fitting.solver import MarkerFit
from etch_core.mesh import Mesh
from etch_core.scans.clutter import MIN_POINTS

Status = Literal["ok", "uncertain", "failed"]

# Mean vertex error per unit of the markers' overall sigma, before a network's own gain.
_ERROR_PER_SIGMA = 2.3
MAX_EXPECTED_ERROR_CM = 2.5
_STATURE_RANGE_M = (1.3, 2.2)
# Farther from the skin than any skirt hangs, and deeper inside it than any noise goes.
_FOREIGN_M, _MAX_FOREIGN_SHARE = 0.3, 0.08
_OFF_BODY_M = 0.07
_BURIED_M, _MAX_BURIED_SHARE = 0.025, 0.06
_MISSING_M, _MISSING_WORTH_SAYING = 0.08, 3
_UNSEEN_M, _VAGUE_M = 0.045, 0.025
_LIMB_ENDS = {
    "head": "head", "left hand": "left_wrist", "right hand": "right_wrist", "left foot": "left_ankle",
    "right foot": "right_ankle",
}  # fmt: skip
_CHECKED_POINTS = 1500


@dataclass(frozen=True, eq=False)
class Verdict:
    expected_error_cm: float
    doubts: tuple[str, ...]
    notes: tuple[str, ...]
    off_body: Float[np.ndarray, "points 3"]
    """Points that are loose cloth, or something else. Where few are, only some of them."""

    @property
    def status(self) -> Status:
        return "uncertain" if self.doubts else "ok"


def sigmas_error_cm(markers: MarkerEstimates, error_gain: float) -> float:
    """What the network's own doubt suggests, before any body is fitted."""
    return 100 * error_gain * _ERROR_PER_SIGMA * markers.overall_sigma_m


def is_possible_stature(metres: float) -> bool:
    return _STATURE_RANGE_M[0] <= metres <= _STATURE_RANGE_M[1]


def judge(
    points: Float[np.ndarray, "points 3"],
    markers: MarkerEstimates,
    fit: MarkerFit,
    model: BodyModel,
    body: Mesh,
    error_gain: float,
) -> Verdict:
    """The points and the body are in metres."""
    error_cm, stature = sigmas_error_cm(markers, error_gain), stature_m(model, fit.parameters.betas)
    some = points[:_CHECKED_POINTS]
    skin = KDTree(body.vertices, balanced_tree=False, compact_nodes=False)
    distance_m, nearest = skin.query(some)
    depth_m = ((body.vertices[nearest] - some) * body.vertex_normals()[nearest]).sum(axis=1)
    foreign, buried = np.mean(distance_m > _FOREIGN_M), np.mean(depth_m > _BURIED_M)
    off_scan_m = KDTree(points).query(model.landmarks.interpolate(body.vertices))[0]
    # Each check is a pass condition, so that NaN fails it.
    checks = {
        f"The expected error is {error_cm:.1f} cm: the scan may be partial, wrongly scaled, or not of one person.": (
            error_cm <= MAX_EXPECTED_ERROR_CM
        ),
        f"The body stands {stature:.2f} m tall: check the scan's scale, and --units.": is_possible_stature(stature),
        f"{foreign:.0%} of the scan is far from the body: crop away other things.": foreign <= _MAX_FOREIGN_SHARE,
        f"{buried:.0%} of the scan lies deep inside the body.": buried <= _MAX_BURIED_SHARE,
    }
    doubts = tuple(doubt for doubt, passed in checks.items() if not passed)
    notes = tuple(_notes(off_scan_m, error_gain * markers.sigma_m))
    # Enough to be a second person, whom the network knows far better by all their points.
    if len(off_body := some[distance_m > _OFF_BODY_M]) >= MIN_POINTS:
        off_body = points[skin.query(points, distance_upper_bound=_OFF_BODY_M)[0] > _OFF_BODY_M]
    return Verdict(error_cm, doubts, notes, off_body)


def _notes(off_scan_m: Float[np.ndarray, "landmarks"], sigma_m: Float[np.ndarray, "markers"]) -> Iterator[str]:
    part = landmark_joints()
    guessed = [
        name
        for name, joint in _LIMB_ENDS.items()
        if off_scan_m[part == JOINT[joint]].mean() > _UNSEEN_M
        or sigma_m[part[: len(sigma_m)] == JOINT[joint]].mean() > _VAGUE_M
    ]
    if guessed:
        yield f"The scan does not clearly show the {' or the '.join(guessed)}, so the fit there is a guess."
    if (missing := np.sum(off_scan_m[:MARKERS] > _MISSING_M)) >= _MISSING_WORTH_SAYING:
        yield f"{missing} of the {MARKERS} markers are missing from the scan, or deep under its clothes."
