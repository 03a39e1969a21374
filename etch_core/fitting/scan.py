"""One scan in, one body out."""

import os
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from etch_core.body.files import load_body_model
from etch_core.body.model import BodyModel, BodyParameters, Gender
from etch_core.body.posing import pose_body
from etch_core.datasets.rows import DEFAULT_POINTS
from etch_core.errors import InputError
from etch_core.fitting.solver import fit_markers
from etch_core.fitting.trust import Status, judge
from etch_core.mesh import Mesh
from etch_core.networks.interface import Network, Prediction
from etch_core.networks.weights import load_network, shipped_weights
from etch_core.scans.reading import read_scan, scan_from_arrays
from etch_core.scans.sampling import sample_points
from etch_core.scans.units import CURLED_UP_RADIUS_M, METRES_PER_UNIT, Units, likely_units, radius, without_strays
from etch_core.targets.field import TightnessField

MIN_POINTS = 300
# The model classes of `smplx` use ten betas of any file with fewer components than this, so more would not replay.
_FULL_SHAPE_SPACE = 300
# A network's errors agree with each other, so the residuals understate them, and the prior has to be firmer.
_SHAPE_PRIOR = 10.0


@dataclass(frozen=True, eq=False)
class ScanFit:
    """In the scan's own frame and units, but for `parameters`: the mesh is `scale * body_model(parameters)`."""

    mesh: Mesh
    joints: Float[np.ndarray, "joints 3"]
    parameters: BodyParameters
    body_model: BodyModel
    units: Units
    status: Status
    message: str
    expected_error_cm: float
    points: Float[np.ndarray, "points 3"]
    """The sample of the scan that the network saw."""
    _prediction_m: Prediction

    @property
    def scale(self) -> float:
        return 1 / METRES_PER_UNIT[self.units]

    @property
    def markers(self) -> Float[np.ndarray, "markers 3"]:
        """As the network placed them; the first 86 are the paper's."""
        return np.asarray(self.scale * self._prediction_m.markers.positions)

    @cached_property
    def field(self) -> TightnessField:
        """For each of `points`."""
        field = self._prediction_m.tightness_field()
        return replace(field, tightness=self.scale * field.tightness)


def fit_scan(
    scan: str | os.PathLike[str] | Mesh | ArrayLike,
    *,
    units: Units | str = "auto",
    body_model: str | os.PathLike[str] | BodyModel | None = None,
    gender: Gender | None = None,
    weights: bytes | None = None,
    name: str = "the scan",
) -> ScanFit:
    """Takes a file, a mesh or points shaped (n, 3). Raises `InputError` where `etch fit` would report `failed`.

    By default the shipped weights fit the open body. Errors call a scan that is not a file by `name`.
    """
    if units not in ("auto", *METRES_PER_UNIT):
        raise InputError(f"The unit {units!r} is not one of auto, {', '.join(METRES_PER_UNIT)}.")
    if not isinstance(body_model, BodyModel):
        body_model = load_body_model(None if body_model is None else os.fspath(body_model), gender)
    if isinstance(scan, str | os.PathLike):
        name, mesh = os.fspath(scan), read_scan(Path(scan))
    else:
        # Any object with vertices will do, such as trimesh's meshes and clouds, and its scenes once flattened.
        geometry: Any = scan.to_geometry() if hasattr(scan, "to_geometry") else scan
        mesh = scan_from_arrays(getattr(geometry, "vertices", geometry), getattr(geometry, "faces", None), name)
    points = without_strays(sample_points(mesh, DEFAULT_POINTS, np.random.default_rng(0)).points)
    if (distinct := len(np.unique(points @ [1, np.e, np.pi]))) < MIN_POINTS:
        raise InputError(f"{name}: it has only {distinct} distinct points, and a fit needs {MIN_POINTS}. Export more.")
    candidates = [option for option in likely_units(points) if units in ("auto", option)]
    fits = []
    for candidate in candidates:
        fits.append(_fit(points, candidate, body_model, network_for(weights)))
        if fits[-1].status == "ok":
            return fits[-1]
    # So small a scan is a person only if curled up, which a good fit would have shown.
    if fits := [fit for fit in fits if radius(points) / fit.scale > CURLED_UP_RADIUS_M]:
        return min(fits, key=lambda fit: fit.expected_error_cm)
    size = f"{name}: it is {np.ptp(points, axis=0).max():.4g} units across, which is not the size of a person in"
    if units == "auto":
        raise InputError(f"{size} any unit that --units knows (m, cm, mm, in). Scale it to one of them.")
    raise InputError(f"{size} {units}. Check --units, or leave it out.")


@lru_cache(maxsize=2)
def network_for(weights: bytes | None) -> Network:
    return load_network(shipped_weights() if weights is None else weights)


def _fit(points: Float[np.ndarray, "points 3"], units: Units, model: BodyModel, network: Network) -> ScanFit:
    metres = METRES_PER_UNIT[units]
    prediction = network.predict(points * metres)
    all_betas = model.model_type == "open" or model.shapedirs.shape[2] >= _FULL_SHAPE_SPACE
    fit = fit_markers(model, prediction.markers, betas=None if all_betas else 10, shape_prior=_SHAPE_PRIOR)
    body = pose_body(model, fit.parameters)
    verdict = judge(points * metres, prediction.markers, fit, model, body.mesh)
    return ScanFit(
        mesh=Mesh(body.mesh.vertices / metres, model.faces),
        joints=body.joints / metres,
        parameters=fit.parameters,
        body_model=model,
        units=units,
        status=verdict.status,
        message=" ".join([f"Units: {units}.", *verdict.doubts, *verdict.notes]),
        expected_error_cm=verdict.expected_error_cm,
        points=points,
        _prediction_m=prediction,
    )
