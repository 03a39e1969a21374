"""One scan in, one body out."""

import os
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from etch_core.body.files import load_body_model
from etch_core.body.model import BodyModel, BodyParameters, Gender
from etch_core.body.posing import PosedBody, pose_body
from etch_core.datasets.rows import DEFAULT_POINTS
from etch_core.errors import InputError
from etch_core.fitting.body_fit import BodyFit, fit_body, with_hands
from etch_core.fitting.company import TWO_PEOPLE, has_company
from etch_core.fitting.markers import MarkerEstimates
from etch_core.fitting.scale import ASSUMED_STATURE_M
from etch_core.fitting.sighting import Sighting, sight_person
from etch_core.fitting.solver import MarkerFit
from etch_core.fitting.threads import one_thread
from etch_core.fitting.trust import Status, Verdict, judge
from etch_core.mesh import Mesh
from etch_core.networks.interface import Network
from etch_core.networks.weights import load_network, shipped_weights
from etch_core.scans.clutter import sort_scan
from etch_core.scans.reading import read_scan, scan_from_arrays
from etch_core.scans.units import Units, UnitsOption
from etch_core.targets.field import TightnessField
from etch_core.targets.ground_truth import closest_point_field

Scan = str | os.PathLike[str] | Mesh | ArrayLike
_CLUTTER_WORTH_SAYING = 0.02


@dataclass(frozen=True, eq=False)
class ScanFit:
    """In the scan's own frame and units, but for `parameters`: the mesh is `scale * body_model(parameters)`."""

    mesh: Mesh
    joints: Float[np.ndarray, "joints 3"]
    parameters: BodyParameters
    body_model: BodyModel
    units: Units | Literal["estimated"]
    scale: float
    """The scan's units in a metre."""
    points: Float[np.ndarray, "points 3"]
    """The sample of the scan that the network saw."""
    estimates_m: MarkerEstimates
    """The markers in metres, with their sigmas."""
    _verdict: Verdict

    @property
    def status(self) -> Status:
        return self._verdict.status

    @property
    def expected_error_cm(self) -> float:
        return self._verdict.expected_error_cm

    @property
    def message(self) -> str:
        units = f"Units: {self.units}."
        if self.units == "estimated":
            units = (
                f"Units: estimated, {1 / self.scale:.4g} m each, by taking the person to be about "
                f"{ASSUMED_STATURE_M} m tall."
            )
        return " ".join([units, *self._verdict.doubts, *self._verdict.notes])

    @property
    def markers(self) -> Float[np.ndarray, "markers 3"]:
        """As the network placed them; the first 86 are the paper's."""
        return np.asarray(self.scale * self.estimates_m.positions)

    @cached_property
    def field(self) -> TightnessField:
        """For each of `points`."""
        return field_to_body(self.points, self.mesh, self.body_model, self.scale)


def field_to_body(points: Float[np.ndarray, "points 3"], body: Mesh, model: BodyModel, scale: float) -> TightnessField:
    """In the scan's own frame and units, of which `scale` make a metre."""
    origin = body.vertices[0]
    body_m = Mesh((body.vertices - origin) / scale, body.faces)
    field = closest_point_field(body_m, model.marker_vertices, (points - origin) / scale)
    return replace(field, tightness=scale * field.tightness)


def fit_scan(
    scan: Scan,
    *,
    units: UnitsOption | str = "auto",
    body_model: str | os.PathLike[str] | BodyModel | None = None,
    gender: Gender | None = None,
    weights: bytes | None = None,
    name: str = "the scan",
) -> ScanFit:
    """Takes a file, a mesh or points shaped (n, 3). Raises `InputError` where `etch fit` would report `failed`.

    By default the shipped weights fit the open body. Errors call a scan that is not a file by `name`.
    """
    body_model, (mesh, name) = checked_body(units, body_model, gender), as_mesh(scan, name)
    network = network_for(weights)
    with one_thread(network):
        sighting = sight_person(sort_scan(mesh, DEFAULT_POINTS), units, network, name)
        fit = fit_sighted(mesh, sighting, body_model)
        return _judged(sighting, body_model, fit, pose_body(body_model, fit.parameters), network)


def fit_sighted(scan: Mesh, sighting: Sighting, model: BodyModel) -> BodyFit:
    return with_hands(fit_body(model, sighting.markers, sighting.points_m), scan, sighting.metres)


def place_body(
    scan: Mesh,
    units: Units | Literal["estimated"],
    scale: float,
    model: BodyModel,
    weights: bytes | None,
    markers: MarkerEstimates,
    fit: MarkerFit,
    doubts: tuple[str, ...],
) -> ScanFit:
    """Judges a body that was fitted elsewhere, in metres, as `fit_scan` judges its own."""
    body = pose_body(model, fit.parameters)
    found = sort_scan(scan, DEFAULT_POINTS).around(scale * body.mesh.vertices)
    placed = _judged(Sighting(found, units, 1 / scale, markers), model, fit, body, network_for(weights))
    return replace(placed, _verdict=replace(placed._verdict, doubts=(*placed._verdict.doubts, *doubts)))


def checked_body(units: str, body_model: str | os.PathLike[str] | BodyModel | None, gender: Gender | None) -> BodyModel:
    if units not in get_args(UnitsOption):
        raise InputError(f"The unit {units!r} is not one of {', '.join(get_args(UnitsOption))}.")
    if isinstance(body_model, BodyModel):
        return body_model
    return load_body_model(None if body_model is None else os.fspath(body_model), gender)


def as_mesh(scan: Scan, name: str) -> tuple[Mesh, str]:
    """Also what errors should call it."""
    if isinstance(scan, str | os.PathLike):
        return read_scan(Path(scan)), os.fspath(scan)
    # Any object with vertices will do, such as trimesh's meshes and clouds, and its scenes once flattened.
    geometry: Any = scan.to_geometry() if hasattr(scan, "to_geometry") else scan
    return scan_from_arrays(getattr(geometry, "vertices", geometry), getattr(geometry, "faces", None), name), name


@lru_cache(maxsize=2)
def network_for(weights: bytes | None) -> Network:
    return load_network(shipped_weights() if weights is None else weights)


def _judged(sighting: Sighting, model: BodyModel, fit: MarkerFit, body: PosedBody, network: Network) -> ScanFit:
    found, metres = sighting.found, sighting.metres
    verdict = judge(sighting.points_m, sighting.markers, fit, model, body.mesh, network.error_gain)
    if has_company(sighting.points_m, found.apart * metres, verdict, network):
        verdict = replace(verdict, doubts=(TWO_PEOPLE, *verdict.doubts))
    if found.clutter_share >= _CLUTTER_WORTH_SAYING:
        note = f"{found.clutter_share:.0%} of the scan was left out as floor, stray points or other things."
        verdict = replace(verdict, notes=(*verdict.notes, note))
    return ScanFit(
        mesh=Mesh(body.mesh.vertices / metres, model.faces),
        joints=body.joints / metres,
        parameters=fit.parameters,
        body_model=model,
        units=sighting.units,
        scale=1 / metres,
        points=found.person,
        estimates_m=sighting.markers,
        _verdict=verdict,
    )
