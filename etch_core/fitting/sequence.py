"""Takes fitted whole: one scale, one shape and a smooth motion for each.

A scan is dropped as soon as it is sampled, and read again for its final fit.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median, mode

import numpy as np
from jaxtyping import Float

from etch_core.body.model import BodyModel, BodyParameters, Gender
from etch_core.datasets.rows import DEFAULT_POINTS
from etch_core.datasets.tree import Tree
from etch_core.errors import InputError
from etch_core.fitting.body_fit import fit_body, with_hands
from etch_core.fitting.dense import landmarks_of
from etch_core.fitting.markers import MarkerEstimates
from etch_core.fitting.motion import fit_motion
from etch_core.fitting.naming import scans_in
from etch_core.fitting.recovery import recover
from etch_core.fitting.scan import Scan, ScanFit, as_mesh, checked_body, fit_sighted, network_for
from etch_core.fitting.sighting import sight_person
from etch_core.fitting.solver import MarkerFit
from etch_core.fitting.steps import Failure, Fitter, Measure, Solved, Spread
from etch_core.fitting.takes import Take, group_takes
from etch_core.mesh import Mesh, lengths
from etch_core.networks.interface import Tracker
from etch_core.scans.clutter import MIN_POINTS, sort_scan
from etch_core.scans.units import METRES_PER_UNIT, likely_units

_PROBES = 5
# Takes are worked on together until they hold this many frames, each of which keeps about 130 kB.
_FRAMES_AT_ONCE = 2048
_OVERRULED_M = 0.025


@dataclass(frozen=True, eq=False)
class _Frame:
    """A frame fitted on its own, in metres."""

    points: Float[np.ndarray, "points 3"]
    markers: MarkerEstimates
    parameters: BodyParameters


@dataclass(frozen=True, eq=False)
class _Probe:
    """A frame that found its own unit or scale."""

    frame: _Frame
    measure: Measure
    is_ok: bool


def fit_sequence(
    scans: str | os.PathLike[str] | Sequence[Scan],
    *,
    units: str = "auto",
    body_model: str | os.PathLike[str] | BodyModel | None = None,
    gender: Gender | None = None,
    weights: bytes | None = None,
) -> list[ScanFit | Failure]:
    """Takes one person's frames in order, each as `fit_scan` would, or the folder of one take."""
    model = checked_body(units, body_model, gender)
    network_for(weights)
    frames: dict[str, Scan]
    if isinstance(scans, str | os.PathLike):
        if len(takes := group_takes(scans_in(Tree(str(Path(scans).absolute()))))) != 1:
            raise InputError(f"{scans} holds {len(takes)} takes. Give the folder of one, or its files in order.")
        frames, slots = {scan: scan for scan in takes[0].scans}, takes[0].slots
    else:
        frames, slots = {f"frame {slot}": scan for slot, scan in enumerate(scans)}, tuple(range(len(scans)))
    fitter = Fitter(lambda name: as_mesh(frames[name], name)[0], lambda: model, weights, units)
    take = Take("", "", tuple(frames), slots, numbered=True)
    solved = _solve([take], units, lambda title, unit, steps: map(fitter.take, steps))
    fits = (fitter.take(partial(Fitter.fit, name=name, solved=solved[name])) for name in frames)
    return [fit if isinstance(fit, Failure) else fit[1] for fit in fits]


def solve_takes(takes: Sequence[Take], units: str, spread: Spread) -> Iterator[dict[str, Solved | Failure]]:
    """Yields the frames of a few takes at a time, in order, for `Fitter.fit`."""
    first = frames = 0
    for last, take in enumerate(takes, 1):
        frames += len(take.scans)
        if frames >= _FRAMES_AT_ONCE or last == len(takes):
            yield _solve(takes[first:last], units, spread)
            first, frames = last, 0


def _solve(takes: Sequence[Take], units: str, spread: Spread) -> dict[str, Solved | Failure]:
    measures, probes = _measures(takes, units, spread)
    solved: dict[str, Solved | Failure] = {scan: probe for scan, probe in probes.items() if isinstance(probe, Failure)}
    frames, todo = {}, {}
    for take, measure in measures.items():
        for scan in take.scans:
            if isinstance(probe := probes.get(scan), _Probe) and probe.measure == measure:
                frames[scan] = probe.frame
            else:
                todo[scan] = partial(_fit_alone, scan, measure)
    for scan, frame in zip(todo, spread("Fitting", "scans", list(todo.values())), strict=True):
        if isinstance(frame, Failure):
            solved[scan] = frame
        else:
            frames[scan] = frame
    steps = {
        take: partial(_fit_whole, take, own, measure)
        for take, measure in measures.items()
        if (own := {scan: frames[scan] for scan in take.scans if scan in frames})
    }
    for take, whole in zip(steps, spread("Smoothing", "takes", list(steps.values())), strict=True):
        solved |= dict.fromkeys(take.scans, whole) if isinstance(whole, Failure) else whole
    return {scan: solved[scan] for take in takes for scan in take.scans}


def _measures(
    takes: Sequence[Take], units: str, spread: Spread
) -> tuple[dict[Take, Measure], dict[str, _Probe | Failure]]:
    """A few frames of each take vote on its unit, or all if those fail."""
    if given := [Measure(known, 1 / metres) for known, metres in METRES_PER_UNIT.items() if known == units]:
        return dict.fromkeys(takes, given[0]), {}
    measures: dict[Take, Measure] = {}
    probed: dict[str, _Probe | Failure] = {}
    for everything in (False, True):
        unsettled = [take for take in takes if take not in measures]
        scans = [
            scan
            for take in unsettled
            for scan in take.scans[:: 1 if everything else -(-len(take.scans) // _PROBES) or 1]
            if scan not in probed
        ]
        probed |= zip(scans, spread("Finding units", "scans", [partial(_probe, scan) for scan in scans]), strict=True)
        for take in unsettled:
            if votes := [vote for scan in take.scans if isinstance(vote := probed.get(scan), _Probe)]:
                trusted = [vote.measure for vote in votes if vote.is_ok] or [vote.measure for vote in votes]
                winner = mode(measure.units for measure in trusted)
                measures[take] = Measure(winner, median(vote.scale for vote in trusted if vote.units == winner))
    return measures, probed


def _probe(scan: str, fitter: Fitter) -> _Probe:
    fit = fitter.fit(scan)[1]
    frame = _Frame(fit.points / fit.scale, fit.estimates_m, fit.parameters)
    return _Probe(frame, Measure(fit.units, fit.scale), fit.status == "ok")


def _fit_alone(name: str, measure: Measure, fitter: Fitter) -> _Frame:
    scan, units = fitter.read(name), measure.units
    if units == "estimated":
        scan, units = Mesh(scan.vertices / measure.scale, scan.faces), "m"
    found = sort_scan(scan, DEFAULT_POINTS)
    if len(found.person) >= MIN_POINTS and units not in likely_units(found.person):
        raise InputError(f"{name}: it is not the size of a person in its take's unit. Export all frames alike.")
    sighting = sight_person(found, units, network_for(fitter.weights), name)
    return _Frame(sighting.points_m, sighting.markers, fit_sighted(scan, sighting, fitter.body).parameters)


def _fit_whole(take: Take, by_scan: Mapping[str, _Frame], measure: Measure, fitter: Fitter) -> dict[str, Solved]:
    model, network, frames = fitter.body, network_for(fitter.weights), list(by_scan.values())
    if isinstance(network, Tracker):
        recovered = recover([frame.points for frame in frames], [frame.markers for frame in frames], network)
        for number, (scan, frame, markers) in enumerate(zip(by_scan, by_scan.values(), recovered, strict=True)):
            if markers is not frame.markers:
                body = with_hands(fit_body(model, markers, frame.points), fitter.read(scan), 1 / measure.scale)
                frames[number] = _Frame(frame.points, markers, body.parameters)

    def landmarks(fit: BodyParameters) -> Float[np.ndarray, "markers 3"]:
        return landmarks_of(model, fit)[: len(frames[0].markers.positions)]

    # A frame's own body, not its markers, is what it pulls toward: that keeps the priors and the skin's contact.
    targets = [MarkerEstimates(landmarks(frame.parameters), np.nan_to_num(frame.markers.whitening)) for frame in frames]
    slots = np.array([slot for scan, slot in zip(take.scans, take.slots, strict=True) if scan in by_scan])
    motion = fit_motion(model, [frame.parameters for frame in frames], targets, slots)
    solved = {}
    for scan, frame, own, parameters in zip(by_scan, frames, targets, motion, strict=True):
        fitted = landmarks(parameters)
        moved_m = lengths(fitted - own.positions).mean()
        doubt = (
            f"The take puts the body {100 * moved_m:.0f} cm from the frame's own fit. Is it spoiled, or another person?"
        )
        fit = MarkerFit(parameters, lengths(fitted - frame.markers.positions))
        solved[scan] = Solved(measure, frame.markers, fit, () if moved_m <= _OVERRULED_M else (doubt,))
    return solved
