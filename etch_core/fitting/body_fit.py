"""From a network's markers and the scan to the body: the marker fit, then skin contact, then the hands."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from etch_core.body.model import BodyModel, BodyParameters
from etch_core.fitting.contact import contact_targets, with_patches
from etch_core.fitting.fists import with_fists
from etch_core.fitting.hand_rig import SIDES, hand_layout
from etch_core.fitting.hands import fit_hand
from etch_core.fitting.markers import MarkerEstimates
from etch_core.fitting.rig import skin_rig
from etch_core.fitting.solver import MarkerFit, fit_batch, fit_markers
from etch_core.mesh import Mesh

# The model classes of `smplx` use ten betas of any file with fewer components than this, so more would not replay.
_FULL_SHAPE_SPACE = 300
# A network's errors agree with each other, so the residuals understate them, and the prior has to be firmer.
_SHAPE_PRIOR = 10.0
_CONTACT_ROUNDS = 2
_HAND_SIGMA_M, _HAND_STEPS = 0.001, 4


@dataclass(frozen=True, eq=False)
class BodyFit(MarkerFit):
    """`residuals_m` are of the network's markers."""

    dense_model: BodyModel
    """The model, with more landmarks after the network's."""
    targets: MarkerEstimates
    """All that the scan says of those landmarks. Fitting them from `parameters` changes little."""
    hands: tuple[str, ...] = ()
    """The sides whose fingers the scan resolves."""


def fit_to_markers(model: BodyModel, batch: Sequence[MarkerEstimates], betas: int | None = None) -> list[MarkerFit]:
    """A network's markers alone. By default it fits as many betas as replay."""
    if betas is None and model.model_type != "open" and model.shapedirs.shape[2] < _FULL_SHAPE_SPACE:
        betas = 10
    return fit_batch(model, batch, betas=betas, shape_prior=_SHAPE_PRIOR)


def fit_body(
    model: BodyModel, markers: MarkerEstimates, points: Float[np.ndarray, "points 3"], *, betas: int | None = None
) -> BodyFit:
    """In metres."""
    [fit] = fit_to_markers(model, [markers], betas)
    count, parameters = len(markers.positions), with_fists(model, fit.parameters, points)
    dense = with_patches(model, count)
    for _ in range(_CONTACT_ROUNDS):
        targets = contact_targets(model, parameters, markers, points)
        fit = _refit(dense, targets, parameters, 1)
        parameters = fit.parameters
    return BodyFit(parameters, fit.residuals_m[:count], dense, targets)


def with_hands(fit: BodyFit, scan: Mesh, metres: float = 1.0) -> BodyFit:
    """Fits each hand that the scan resolves, then the body to those hands. `metres` is the scan's unit."""
    model, start = fit.dense_model, fit.parameters
    if not model.has_hands:
        return fit
    rig, hands = skin_rig(model, start), {}
    for side in SIDES:
        layout = hand_layout(model, side)
        own = np.flatnonzero(np.isin(model.landmarks.nearest_vertices()[: len(fit.residuals_m)], layout.vertices))
        sigmas_m = MarkerEstimates(fit.targets.positions[own], fit.targets.whitening[own]).sigma_m
        if hand := fit_hand(layout, rig, start, np.nan_to_num(sigmas_m, nan=1).mean(), scan, metres):
            hands[side] = hand
    if not hands:
        return fit
    skin, pose = np.full_like(rig.template, np.nan), start.pose.copy()
    for hand in hands.values():
        skin[hand.layout.vertices], pose[hand.layout.joints[1:]] = hand.skin, hand.finger_pose
    on_hands = model.landmarks.interpolate(skin)
    known = np.isfinite(on_hands[:, :1])
    targets = MarkerEstimates(
        np.where(known, on_hands, fit.targets.positions),
        np.where(known[..., None], np.eye(3) / _HAND_SIGMA_M, fit.targets.whitening),
    )
    parameters = _refit(model, targets, replace(start, pose=pose), _HAND_STEPS).parameters
    return replace(fit, parameters=parameters, targets=targets, hands=tuple(hands))


def _refit(model: BodyModel, targets: MarkerEstimates, start: BodyParameters, steps: int) -> MarkerFit:
    return fit_markers(model, targets, betas=len(start.betas), start=start, max_steps=steps, shape_prior=_SHAPE_PRIOR)
