"""The `fast` recipe's batches and losses.

The refiner learns from the fits that it will really meet. Its cases start from the coarse stage's votes, or from a
disturbed true body, and most return to the queue after being refined.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from etch_core.body.markers import MARKERS
from etch_core.body.model import BodyParameters
from etch_core.body.skeleton import BODY_JOINTS, JOINT
from etch_core.datasets.synthetic.poses import random_pose
from etch_core.fitting.markers import MarkerEstimates
from etch_core.mesh import lengths
from etch_core.networks.fast.coarse import SIGNS, coarse_views, principal_axes
from etch_core.networks.fast.network import FastNetwork, step_towards
from etch_core.networks.fast.patches import Rows, coordinate_rows
from etch_core.networks.fast.refiner import refiner_views
from etch_core.training.examples import Example
from etch_core.training.spoiling import NO_LABEL, spoil

BATCH = 32
_QUEUE = 8 * BATCH
_RETURN_SHARE = 0.5
_VOTED_SHARE = 0.8
# Votes worse than this teach the refiner little, beyond being unsure.
_HOPELESS_M = 0.12
_LIMBS = [[JOINT[f"{side}_{part}"] for part in limb] for side in ("left", "right")
          for limb in (("shoulder", "elbow", "wrist"), ("elbow", "wrist"), ("hip", "knee", "ankle"))]  # fmt: skip


@dataclass(frozen=True, eq=False)
class _Case:
    rows: Rows
    landmarks: Float[np.ndarray, "landmarks 3"]
    fit: BodyParameters


class FastLessons:
    def __init__(self, network: FastNetwork, draw: Callable[[], Example], rng: np.random.Generator, half: bool) -> None:
        self._network, self._draw, self._rng = network, draw, rng
        self._device = network.refiner.identity.device
        self._precision = partial(torch.autocast, self._device.type, torch.bfloat16, enabled=half)
        self._queue: list[_Case] = []

    def coarse_loss(self) -> tuple[Tensor, float]:
        """The loss of a new batch, and its mean marker error in metres."""
        examples = [spoil(self._draw(), self._rng) for _ in range(BATCH)]
        rows = [coordinate_rows(example.points) for example in examples]
        signs = SIGNS[self._rng.integers(len(SIGNS), size=BATCH)]
        views = coarse_views(rows, signs[..., None] * principal_axes(rows))
        landmarks = np.array([example.landmarks for example in examples])
        truth = self._tensor(landmarks[:, :MARKERS] @ views.axes.swapaxes(1, 2))
        label = self._tensor([example.label[at] for example, at in zip(examples, views.seeds, strict=True)]).long()
        with self._precision():
            votes = self._network.coarse(self._tensor(views.centres), self._tensor(views.features))

        error_m = (votes.markers - truth).norm(dim=-1)
        own = label.clamp(max=MARKERS - 1)[..., None].expand(-1, -1, 3)
        own_error_m = (votes.ballots.gather(2, own[:, :, None])[:, :, 0] - truth.gather(1, own)).norm(dim=-1)
        loss = (
            _marker_loss(error_m / 3**0.5, votes.log_sigma)
            + 0.7 * functional.cross_entropy(votes.label_logits.flatten(0, 1), label.flatten(), ignore_index=NO_LABEL)
            + 10 * (own_error_m * (label != NO_LABEL)).mean()
        )

        markers, sigma_m = votes.markers.detach().cpu().numpy(), votes.log_sigma.detach().exp().cpu().numpy()
        mean_error_m = error_m.detach().mean(dim=1).cpu().numpy()
        voted = self._rng.random(BATCH) < np.where(mean_error_m < _HOPELESS_M, _VOTED_SHARE, 0.05)
        voted &= np.isfinite(mean_error_m + sigma_m.sum(axis=1))
        wanted = np.arange(min(BATCH, _QUEUE - len(self._queue)))
        from_vote, from_truth = wanted[voted[wanted]], wanted[~voted[wanted]]
        fits = step_towards(MarkerEstimates.isotropic(markers @ views.axes, sigma_m).of(from_vote))
        fits += map(self._disturbed, step_towards(MarkerEstimates.isotropic(landmarks[from_truth], 0.01)))
        self._queue += [
            _Case(rows[i], landmarks[i], fit) for i, fit in zip([*from_vote, *from_truth], fits, strict=True)
        ]
        return loss, float(mean_error_m.mean())

    def refiner_loss(self) -> tuple[Tensor, float]:
        """Takes its batch from the queue that `coarse_loss` fills."""
        cases = [self._queue.pop(int(self._rng.integers(len(self._queue)))) for _ in range(BATCH)]
        views = refiner_views([case.rows for case in cases], [case.fit for case in cases])
        misses = np.array([case.landmarks for case in cases]) - views.landmarks
        wanted = self._tensor((views.axes @ misses[..., None])[..., 0])
        known = wanted[..., 0].isfinite()
        with self._precision():
            moves, log_sigma = self._network.refiner(self._tensor(views.placement), self._tensor(views.features))
        error_m = (moves - wanted.nan_to_num())[known]
        moved, unsure = moves.detach().cpu().numpy(), log_sigma.detach().cpu().numpy()
        # A network that has diverged must reach the loop's check, not the solver.
        sound = np.isfinite(moved + unsure).all(axis=(1, 2))
        returning = np.flatnonzero(sound & (self._rng.random(BATCH) < _RETURN_SHARE))
        fits = step_towards(views.estimates(moved, unsure).of(returning), [cases[index].fit for index in returning])
        self._queue += [replace(cases[index], fit=fit) for index, fit in zip(returning, fits, strict=True)]
        return _marker_loss(error_m.abs(), log_sigma[known]), float(lengths(error_m.detach().cpu().numpy()).mean())

    def _disturbed(self, fit: BodyParameters) -> BodyParameters:
        rng, pose = self._rng, fit.pose.copy()
        size = np.exp(rng.uniform(np.log(0.2), np.log(1.6)))
        pose[:BODY_JOINTS] += rng.normal(0, 0.08 * size, (BODY_JOINTS, 3))
        if rng.random() < 0.25:
            limb = _LIMBS[rng.integers(len(_LIMBS))]
            pose[limb] += rng.random() * (random_pose(rng)[limb] - pose[limb])
        betas = 0.7 * fit.betas + rng.normal(0, 0.5 * size, len(fit.betas))
        betas[:2] = fit.betas[:2] + rng.normal(0, 0.3 * size, 2)
        return BodyParameters(betas, pose, fit.transl + rng.normal(0, 0.015 * size, 3))

    def _tensor(self, values: ArrayLike) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(values, np.float32)).to(self._device)


def _marker_loss(error_m: Float[Tensor, "*markers"], log_sigma: Float[Tensor, "*markers"]) -> Tensor:
    """Sigma learns the mean size of the error, as a Laplace scale.

    Dividing the error by sigma, as the likelihood does, would let the network give up on hard cases; its root does not.
    """
    fit = error_m / (0.01 * log_sigma.detach().exp()).sqrt()
    return (fit + 0.3 * ((error_m.detach() * (-log_sigma).exp()) + log_sigma)).mean()
