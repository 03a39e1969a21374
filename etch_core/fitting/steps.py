"""Fitting as steps that pickle, so that a caller can spread them over processes or machines."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal, Protocol, TypeVar

from etch_core.body.model import BodyModel
from etch_core.errors import InputError
from etch_core.fitting.markers import MarkerEstimates
from etch_core.fitting.scan import ScanFit, fit_scan, network_for, place_body
from etch_core.fitting.solver import MarkerFit
from etch_core.fitting.threads import one_thread
from etch_core.mesh import Mesh
from etch_core.scans.units import Units

Result = TypeVar("Result")


@dataclass(frozen=True)
class Failure:
    """Stands in for the fit of a scan that has none."""

    message: str
    status: Literal["failed"] = "failed"


@dataclass(frozen=True)
class Measure:
    units: Units | Literal["estimated"]
    scale: float


@dataclass(frozen=True, eq=False)
class Solved:
    """What a take says of one of its frames, in metres."""

    measure: Measure
    markers: MarkerEstimates
    fit: MarkerFit
    doubts: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Fitter:
    """What the steps of a run share."""

    read: Callable[[str], Mesh]
    load_body: Callable[[], BodyModel]
    weights: bytes | None
    units: str

    @cached_property
    def body(self) -> BodyModel:
        return self.load_body()

    def take(self, step: Callable[["Fitter"], Result]) -> Result | Failure:
        with one_thread(network_for(self.weights)):
            return attempt(partial(step, self))

    def fit(self, name: str, solved: Solved | Failure | None = None) -> tuple[Mesh, ScanFit]:
        """The scan and its fit, which is of that scan alone unless its take was solved."""
        if isinstance(solved, Failure):
            raise InputError(solved.message)
        scan = self.read(name)
        if solved is None:
            return scan, fit_scan(scan, name=name, units=self.units, body_model=self.body, weights=self.weights)
        units, scale = solved.measure.units, solved.measure.scale
        return scan, place_body(scan, units, scale, self.body, self.weights, solved.markers, solved.fit, solved.doubts)


class Spread(Protocol):
    def __call__(
        self, title: str, unit: Literal["scans", "takes"], steps: Sequence[Callable[[Fitter], Result]]
    ) -> Iterable[Result | Failure]:
        """Attempts each step, and keeps their order."""


def attempt(step: Callable[[], Result]) -> Result | Failure:
    try:
        return step()
    except InputError as error:
        return Failure(str(error))
