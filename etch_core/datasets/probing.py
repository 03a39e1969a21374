"""Reads a few frames before the others, so that wrong settings stop a run before it has done any work."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from etch_core.body.model import BodyModel
from etch_core.datasets.source import FrameRef, Source
from etch_core.datasets.truth import MismatchError, require_triangles
from etch_core.errors import InputError
from etch_core.isolation import caller
from etch_core.mesh import Mesh

_FRAMES_A_GENDER = 3


@dataclass(frozen=True)
class Probe:
    source: Source
    groups: Sequence[Sequence[FrameRef]]
    """For each gender, a few frames that are far apart."""
    model: Mesh | None
    """For a source that reads no body model itself. The dataset would record one that is not its own."""


def plan_probe(source: Source, frames: Sequence[FrameRef], model: BodyModel | None = None) -> Probe:
    frames = [frame for frame in frames if frame.has_truth] or frames
    groups = [[frame for frame in frames if frame.gender == gender] for gender in sorted({f.gender for f in frames})]
    far_apart = [group[:: -(-len(group) // _FRAMES_A_GENDER)] for group in groups]
    return Probe(source, far_apart, model.rest_mesh if model else None)


def refuse_wrong_settings(probe: Probe, isolated: bool = False) -> None:
    """Raises if no frame of a group can be used, and one of them shows a mismatch."""
    with caller(isolated) as call:
        for group in probe.groups:
            mismatches = []
            for frame in group:
                try:
                    call(partial(_check, probe, frame))
                except MismatchError as error:
                    mismatches.append(error)
                except InputError:
                    continue
                else:
                    break
            else:
                if mismatches:
                    raise mismatches[0]


def _check(probe: Probe, frame: FrameRef) -> None:
    if (body := probe.source.load(frame).body) and probe.model:
        require_triangles(body.mesh, probe.model, f"The true body of {frame.frame_id}")
