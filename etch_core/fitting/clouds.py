"""Many clean point clouds in, their bodies out, in batches large enough to keep a GPU busy.

Only the network's layers run on the device. Patches and the solver run on the host, in kernels that release the GIL, so
each core takes a batch of its own through every step.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, TypeVar

import joblib
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from etch_core.body.model import BodyModel, BodyParameters, Gender, stature_m
from etch_core.datasets.rows import DEFAULT_POINTS
from etch_core.errors import InputError
from etch_core.fitting.body_fit import fit_to_markers
from etch_core.fitting.markers import MarkerEstimates
from etch_core.fitting.scan import checked_body
from etch_core.fitting.threads import one_thread
from etch_core.fitting.trust import MAX_EXPECTED_ERROR_CM, is_possible_stature, sigmas_error_cm
from etch_core.networks.device import Device, choose_device
from etch_core.networks.fast.network import FastNetwork
from etch_core.networks.weights import load_network, shipped_weights
from etch_core.scans.clutter import MIN_POINTS
from etch_core.scans.reading import scan_from_arrays
from etch_core.scans.sampling import sample_points
from etch_core.scans.units import likely_units

Result = TypeVar("Result")
# A CPU is fastest while a batch stays in its cache. A GPU needs many scans to repay the launch of each layer.
_CPU_BATCH, _GPU_BATCH = 8, 64


@dataclass(frozen=True, eq=False)
class CloudFit:
    """In metres, where the cloud is."""

    parameters: BodyParameters
    markers: MarkerEstimates
    expected_error_cm: float
    status: Literal["ok", "uncertain"]


def fit_clouds(
    clouds: Sequence[ArrayLike],
    *,
    device: Device = "auto",
    body_model: str | os.PathLike[str] | BodyModel | None = None,
    gender: Gender | None = None,
    weights: bytes | None = None,
) -> list[CloudFit]:
    """Each cloud is one person alone, in metres, shaped (n, 3). Unlike `fit_scan`, this fits the markers only."""
    model, network = checked_body("m", body_model, gender), network_on(choose_device(device), weights)

    def fit(batch: range) -> list[CloudFit]:
        found = [each.markers for each in network.predict_batch([_sample(clouds[at], at) for at in batch])]
        errors_cm = [sigmas_error_cm(markers, network.error_gain) for markers in found]
        fits = []
        for markers, error_cm, body in zip(found, errors_cm, fit_to_markers(model, found), strict=True):
            is_ok = error_cm <= MAX_EXPECTED_ERROR_CM and is_possible_stature(stature_m(model, body.parameters.betas))
            fits.append(CloudFit(body.parameters, markers, error_cm, "ok" if is_ok else "uncertain"))
        return fits

    return in_batches(network, len(clouds), fit)


def in_batches(network: FastNetwork, count: int, work: Callable[[range], list[Result]]) -> list[Result]:
    """Shares the numbers below `count` among a thread for each core, and joins the results in order."""
    cores, on_cpu = int(joblib.cpu_count()), network.refiner.identity.is_cpu
    size = max(1, min(_CPU_BATCH if on_cpu else _GPU_BATCH, -(-count // cores)))

    def take(first: int) -> list[Result]:
        with one_thread(network):
            return work(range(count)[first : first + size])

    with ThreadPoolExecutor(cores) as threads:
        return [result for batch in threads.map(take, range(0, count, size)) for result in batch]


@lru_cache(maxsize=2)
def network_on(device: str, weights: bytes | None) -> FastNetwork:
    network = load_network(shipped_weights() if weights is None else weights)
    if not isinstance(network, FastNetwork):
        raise InputError("Only weights of the fast recipe work in batches. Give these to fit_scan.")
    return network.to(device)


def _sample(cloud: ArrayLike, number: int) -> Float[np.ndarray, "points 3"]:
    name = f"cloud {number}"
    points = sample_points(scan_from_arrays(cloud, name=name), DEFAULT_POINTS, np.random.default_rng(0)).points
    if len(points) < MIN_POINTS:
        raise InputError(f"{name}: it has only {len(points)} points, and a fit needs {MIN_POINTS}. Give more.")
    if "m" not in likely_units(points[:MIN_POINTS]):
        raise InputError(f"{name}: it is not the size of a person in metres. Scale it, or give it to fit_scan.")
    return points
