"""From markers to parameters, on a batch, beside smplfitter on the same body model and markers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numba
import numpy as np
import torch
from jaxtyping import Float

from etch_core.body.model import BodyModel, BodyParameters, open_body
from etch_core.body.posing import pose_body
from etch_core.body.skeleton import BODY_JOINTS
from etch_core.datasets.synthetic.poses import random_pose
from etch_core.fitting.markers import MarkerEstimates
from etch_core.fitting.solver import fit_batch
from etch_core.mesh import lengths
from etch_flows.bench.timing import Stopwatch, Timing

_BETAS, _NOISE_M = 10, 0.005
_REGRESSOR_BODIES = 600
Markers = Float[np.ndarray, "batch 86 3"]
Solver = Callable[[Markers], Sequence[BodyParameters]]


def measure(watch: Stopwatch, quick: bool) -> Iterator[Timing]:
    model, rng = _without_fingers(open_body()), np.random.default_rng(0)
    vertices, _, markers = _bodies(model, 32 if quick else 256, rng)

    def timed(title: str, solve: Solver) -> tuple[Timing, float]:
        fitted = [pose_body(model, fit).mesh.vertices for fit in solve(markers)]
        error_mm = 1000 * float(lengths(np.array(fitted) - vertices).mean())
        seconds = watch.median([partial(solve, markers)] * 5) / len(markers)
        return Timing(title, seconds, note=f"V2V {error_mm:.1f} mm"), error_mm

    peers = [timed(title, solve) for title, solve in _peers(model, rng)] if find_spec("smplfitter") else []
    yield from (timing for timing, _ in peers)
    for steps in (1, 2, 3, 20):
        own, error_mm = timed(f"Solver, steps: up to {steps}", partial(_own, model, steps))
        if not peers:
            yield replace(own, note=f"{own.note}; for its peer, install smplfitter")
            continue
        # The quickest that is as accurate as ours or, if none is, the quickest within 5% of the most accurate.
        needed_mm = max(error_mm, 1.05 * min(error for _, error in peers))
        peer = min((timing for timing, error in peers if error <= needed_mm), key=lambda timing: timing.seconds)
        yield replace(own, baseline=f"{peer.feature} ({peer.note})", baseline_seconds=peer.seconds)


def _own(model: BodyModel, steps: int, batch: Markers) -> list[BodyParameters]:
    whitening = MarkerEstimates.isotropic(batch[0], _NOISE_M).whitening
    estimates = [MarkerEstimates(markers, whitening) for markers in batch]
    return [fit.parameters for fit in fit_batch(model, estimates, betas=_BETAS, max_steps=steps)]


def _without_fingers(model: BodyModel) -> BodyModel:
    """smplfitter would spend time on their joints, which 86 markers cannot tell."""
    weights = model.skinning_weights.copy()
    for joint in range(len(model.parents) - 1, BODY_JOINTS - 1, -1):
        weights[:, model.parents[joint]] += weights[:, joint]
    return replace(
        model,
        model_type="smpl",
        shapedirs=model.shapedirs[..., :_BETAS],
        joint_regressor=model.joint_regressor[:BODY_JOINTS],
        skinning_weights=weights[:, :BODY_JOINTS],
        parents=model.parents[:BODY_JOINTS],
    )


def _bodies(
    model: BodyModel, count: int, rng: np.random.Generator
) -> tuple[Float[np.ndarray, "batch vertices 3"], Float[np.ndarray, "batch 22 3"], Markers]:
    drawn = (BodyParameters(rng.normal(size=_BETAS), random_pose(rng), np.zeros(3)) for _ in range(count))
    bodies = [pose_body(model, parameters) for parameters in drawn]
    vertices = np.array([body.mesh.vertices for body in bodies])
    markers = vertices[:, model.marker_vertices]
    return vertices, np.array([body.joints for body in bodies]), markers + rng.normal(0, _NOISE_M, markers.shape)


def _peers(model: BodyModel, rng: np.random.Generator) -> Iterator[tuple[str, Solver]]:
    """Its numba and torch back ends. It needs joints, so it gets a regressor that is fitted to other bodies."""
    numba.set_num_threads(1)
    _, joints, markers = _bodies(model, _REGRESSOR_BODIES, rng)
    # The last row makes each joint's weights sum to one.
    rows = np.vstack([markers.transpose(0, 2, 1).reshape(-1, markers.shape[1]), np.full(markers.shape[1], 100)])
    targets = np.vstack([joints.transpose(0, 2, 1).reshape(-1, BODY_JOINTS), np.full(BODY_JOINTS, 100)])
    regressor = np.linalg.lstsq(rows, targets)[0].T
    for (name, module, convert), steps in product(
        (("numba", "nb", np.asarray), ("torch", "pt", torch.tensor)), (1, 2, 3, 5)
    ):
        back_end = import_module(f"smplfitter.{module}")
        with TemporaryDirectory() as folder:
            Path(folder, "SMPLX_NEUTRAL.npz").write_bytes(model.to_npz())
            np.save(Path(folder, "kid_template.npy"), np.zeros_like(model.template))
            body = back_end.BodyModel(
                "smplx", model_root=folder, vertex_subset=model.marker_vertices, joint_regressor_post_lbs=regressor
            )
        yield f"smplfitter, {name}, steps: {steps}", partial(_peer, back_end.BodyFitter(body), convert, steps)


def _peer(fitter: Any, convert: Callable[..., Any], steps: int, batch: Markers) -> list[BodyParameters]:
    keys = ["shape_betas", "pose_rotvecs", "trans"]
    with torch.inference_mode():
        fit = fitter.fit(convert(batch.astype(np.float32)), num_iter=steps, beta_regularizer=0.0, requested_keys=keys)
    betas, pose, transl = (np.asarray(fit[key]) for key in keys)
    return list(map(BodyParameters, betas, pose.reshape(len(batch), -1, 3), transl))
