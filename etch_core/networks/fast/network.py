"""The `fast` recipe: vote for the markers and fit the open body; then refine its landmarks and refit, in rounds."""

import threading
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from jaxtyping import Float
from torch import nn

from etch_core.body.model import BodyParameters, open_body
from etch_core.fitting.markers import MarkerEstimates
from etch_core.fitting.solver import fit_batch, fit_markers
from etch_core.mesh import lengths
from etch_core.networks.fast.coarse import SIGNS, CoarseNetwork, coarse_views, principal_axes, with_every_sign
from etch_core.networks.fast.patches import Rows, centred_rows
from etch_core.networks.fast.refiner import RefinerNetwork, refiner_views
from etch_core.networks.interface import Prediction
from etch_core.targets.field import TightnessField

REFINEMENTS = 3
_SECOND_THOUGHTS_M = 0.009
_QUARTER_TURN = np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]])
_AGREEMENT_M = 0.05
_VOTE_SHARE = 0.25
# However many threads feed a GPU, it holds only this many of their batches.
_GPU_TURNS = threading.Semaphore(2)


@dataclass(frozen=True)
class FastSize:
    width: int = 128
    coarse_layers: int = 6
    refiner_layers: int = 5

    def __post_init__(self) -> None:
        # The size comes from a file, and is built before its tensors are compared with it.
        if not (0 < self.width <= 1024 and 0 < self.coarse_layers <= 24 and 0 < self.refiner_layers <= 24):
            raise ValueError(f"{self} is past the limits of 1,024 wide and 24 layers")


def step_towards(markers: MarkerEstimates, fits: Sequence[BodyParameters] = ()) -> list[BodyParameters]:
    """A rough fit is enough between refinements: the refiner needs frames to look in, not the last millimetre."""
    steps = 2 if fits else 3
    return [fit.parameters for fit in fit_batch(open_body(), markers.unstack(), starts=fits, max_steps=steps)]


class FastNetwork(nn.Module):
    """Every step takes a batch of scans. Where a scan has several votes or rivals, they lie next to each other."""

    error_gain = 1.0

    def __init__(self, size: FastSize) -> None:
        super().__init__()
        self.size = size
        self.coarse = CoarseNetwork(size.width, size.coarse_layers)
        self.refiner = RefinerNetwork(size.width, size.refiner_layers, len(open_body().landmarks))

    def predict(self, points: Float[np.ndarray, "points 3"]) -> Prediction:
        return self.predict_batch([points])[0]

    @torch.inference_mode()
    def predict_batch(self, clouds: Sequence[Float[np.ndarray, "points 3"]]) -> list[Prediction]:
        scans, centres = zip(
            *(centred_rows(np.ascontiguousarray(points, np.float64)) for points in clouds), strict=True
        )
        axes = principal_axes(scans)
        votes = self._vote(scans, axes)
        markers = self._refine(scans, _consensus(votes))
        if len(unsure := np.flatnonzero(markers.overall_sigmas_m > _SECOND_THOUGHTS_M)):
            # Refining cannot untangle a limb that the votes put in the wrong place, but another vote may have it right.
            own = [scans[scan] for scan in unsure]
            more = self._vote([np.roll(rows, rows.shape[1] // 2, axis=1) for rows in own], _QUARTER_TURN @ axes[unsure])
            again = self._refine(own, _side_by_side(votes.of(unsure), more))
            better = np.flatnonzero(again.overall_sigmas_m < markers.of(unsure).overall_sigmas_m)
            markers.positions[unsure[better]], markers.whitening[unsure[better]] = (
                again.positions[better],
                again.whitening[better],
            )
        return [
            Prediction(estimates, partial(_field_of_body, points, estimates))
            for points, estimates in zip(clouds, markers.shifted(np.array(centres)).unstack(), strict=True)
        ]

    @torch.inference_mode()
    def track(self, points: Float[np.ndarray, "points 3"], guesses: Sequence[MarkerEstimates]) -> MarkerEstimates:
        rows, centre = centred_rows(np.ascontiguousarray(points, np.float64))
        starts = MarkerEstimates.stack([MarkerEstimates.stack(guesses).shifted(-centre)])
        # A guess is of another frame, so drawing toward it would lag.
        return self._refine([rows], starts, vote_share=0.0).shifted(centre).unstack()[0]

    def _vote(self, scans: Sequence[Rows], axes: Float[np.ndarray, "scans 3 3"]) -> MarkerEstimates:
        """For each scan, one vote for each choice of the axes' signs. As a set, they turn with the scan."""
        views = with_every_sign(coarse_views(scans, axes))
        markers, log_sigma = self._run(self.coarse, views.centres, views.features)
        each = len(scans), len(SIGNS), -1
        return MarkerEstimates.isotropic((markers @ views.axes).reshape(*each, 3), np.exp(log_sigma).reshape(each))

    def _refine(
        self, scans: Sequence[Rows], votes: MarkerEstimates, vote_share: float = _VOTE_SHARE
    ) -> MarkerEstimates:
        """Each of a scan's votes is refined alone. After each round, the surest third goes on."""
        each, fits = votes.positions.shape[1], list[BodyParameters]()
        rounds = [MarkerEstimates(np.concatenate(votes.positions), np.concatenate(votes.whitening))]
        for round_ in range(REFINEMENTS):
            fits = step_towards(rounds[-1], fits)
            # The wide look takes only the first points, so each round puts others first.
            turned = [np.roll(rows, 1024 * round_, axis=1) for rows in scans]
            views = refiner_views([rows for rows in turned for _ in range(each)], fits)
            rounds.append(views.estimates(*self._run(self.refiner, views.placement, views.features)))
            if each > 1:
                order = rounds[-1].overall_sigmas_m.reshape(-1, each).argsort(kind="stable")
                order += each * np.arange(len(scans))[:, None]
                each = -(-each // 3) if round_ < REFINEMENTS - 1 else 1
                surest = order[:, :each].ravel()
                rounds, fits = [estimates.of(surest) for estimates in rounds], [fits[rival] for rival in surest]
        return _blend(rounds, vote_share)

    def _run(self, stage: nn.Module, *arrays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A stage's first two outputs: where the markers go, and the logs of their sigmas."""
        device = self.refiner.identity.device
        with nullcontext() if device.type == "cpu" else _GPU_TURNS:
            places, log_sigma = stage(*(torch.from_numpy(array).to(device) for array in arrays))[:2]
            return places.cpu().numpy(), log_sigma.cpu().numpy()


def _side_by_side(these: MarkerEstimates, those: MarkerEstimates) -> MarkerEstimates:
    return MarkerEstimates(np.hstack([these.positions, those.positions]), np.hstack([these.whitening, those.whitening]))


def _consensus(votes: MarkerEstimates) -> MarkerEstimates:
    """Each scan's surest vote, with the others averaged in as far as they agree with it."""
    positions, sigma_m = votes.positions, votes.sigma_m
    surest = positions[np.arange(len(positions)), np.log(sigma_m).mean(axis=2).argmin(axis=1), None]
    disagreement = np.square(lengths(positions - surest)).mean(axis=2, keepdims=True)
    agreement = 1 / (1 + disagreement / _AGREEMENT_M**2) ** 2
    precision = agreement / sigma_m**2
    total = precision.sum(axis=1, keepdims=True)
    mean = (precision[..., None] * positions).sum(axis=1, keepdims=True) / total[..., None]
    return MarkerEstimates.isotropic(mean, np.sqrt(agreement.sum(axis=1, keepdims=True) / total))


def _blend(rounds: list[MarkerEstimates], vote_share: float) -> MarkerEstimates:
    """The last two rounds, drawn a little toward the vote where that is near: the two stages err in different ways."""
    vote, positions = rounds[0].positions, (rounds[-2].positions + rounds[-1].positions) / 2
    voted = positions[:, : vote.shape[1]]
    voted += vote_share * (vote - voted) / (1 + (lengths(vote - voted)[..., None] / _AGREEMENT_M) ** 2)
    return MarkerEstimates(positions, rounds[-1].whitening)


def _field_of_body(points: Float[np.ndarray, "points 3"], markers: MarkerEstimates) -> TightnessField:
    """Every point's vector to the refined body, with the labels and confidence of where it ends."""
    # Imported here, so that training and fitting run on a host without the geometry libraries.
    from etch_core.body.posing import pose_body
    from etch_core.targets.ground_truth import closest_point_field

    body = open_body()
    return closest_point_field(
        pose_body(body, fit_markers(body, markers).parameters).mesh, body.marker_vertices, points
    )
