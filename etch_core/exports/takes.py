"""A folder of fits as takes: each of one person, with a pose in every time slot."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from jaxtyping import Float
from scipy.interpolate import make_interp_spline
from scipy.spatial.transform import Rotation, Slerp

from etch_core.datasets.tree import Tree
from etch_core.errors import InputError
from etch_core.exports.saved import SavedFit, read_fit
from etch_core.fitting.naming import TABLE
from etch_core.fitting.outputs import FitRow, read_table
from etch_core.fitting.takes import Take, group_takes
from etch_core.mesh import lengths

# Between the first ten betas of two single fits: about 0.6 for one person, and 3.5 for two.
_OTHER_PERSON = 1.7
# Single precision still holds a tenth of a millimetre this far from the origin.
_FAR_M = 1000.0
_SAME_UNIT = 1.5


@dataclass(frozen=True, eq=False)
class SavedTake:
    rows: tuple[FitRow | None, ...]
    """One for each time slot. None where a frame's number was skipped."""
    fits: tuple[SavedFit, ...]
    folder: str
    """Of its scans."""
    title: str

    @cached_property
    def slots(self) -> list[int]:
        """Those of `fits`."""
        return [slot for slot, row in enumerate(self.rows) if row and row.output]

    @cached_property
    def betas(self) -> Float[np.ndarray, "betas"]:
        return np.asarray(np.median([fit.parameters.betas for fit in self.fits], axis=0))

    @cached_property
    def scales(self) -> Float[np.ndarray, "fits"]:
        """Single fits each estimate their own scale, which would shake a person who stands far from the origin."""
        own = np.array([fit.scale for fit in self.fits])
        usual = np.quantile(own, 0.5, method="lower")
        return np.where(np.abs(np.log(own / usual)) < np.log(_SAME_UNIT), usual, own)

    @cached_property
    def origin_m(self) -> Float[np.ndarray, "3"]:
        first = self.fits[0].pelvis / self.scales[0]
        return np.where(np.abs(first) > _FAR_M, first.round(), 0.0)

    @cached_property
    def pelvis_m(self) -> Float[np.ndarray, "slots 3"]:
        return self.in_every_slot(np.array([fit.pelvis for fit in self.fits]) / self.scales[:, None] - self.origin_m)

    @property
    def transl(self) -> Float[np.ndarray, "slots 3"]:
        """The models turn about their pelvis, and its place at rest depends on the shape."""
        at_rest = np.median([fit.pelvis / fit.scale - fit.parameters.transl for fit in self.fits], axis=0)
        return np.asarray(self.pelvis_m - at_rest)

    @cached_property
    def pose(self) -> Float[np.ndarray, "slots joints 3"]:
        known = np.array([fit.parameters.pose for fit in self.fits])
        if len(known) == 1:
            return np.repeat(known, len(self.rows), axis=0)
        joints = (Slerp(self.slots, Rotation.from_rotvec(joint)) for joint in known.transpose(1, 0, 2))
        return np.stack([between(self._times).as_rotvec() for between in joints], axis=1)

    def in_every_slot(self, values: Float[np.ndarray, "fits n"]) -> Float[np.ndarray, "slots n"]:
        """A slot without a fit lies between its neighbours, or repeats the nearest at either end."""
        return np.asarray(make_interp_spline(self.slots, values, k=min(1, len(values) - 1))(self._times))

    @property
    def _times(self) -> Float[np.ndarray, "slots"]:
        return np.arange(len(self.rows), dtype=float).clip(self.slots[0], self.slots[-1])


def read_takes(folder: Tree) -> list[SavedTake]:
    if not (rows := {row.scan: row for row in read_table(folder.url)}):
        raise InputError(f"{folder.url} has no {TABLE} that lists a scan. Give the --out folder of `etch fit`.")
    present = folder.files("", (".npz",)).keys()
    takes: list[SavedTake] = []
    for take in group_takes(rows):
        fits = [read_fit(folder, rows[scan], present) for scan in take.scans if rows[scan].output]
        takes += _by_person(take, rows, fits)
    return takes


def _by_person(take: Take, rows: Mapping[str, FitRow], fits: Sequence[SavedFit]) -> Iterator[SavedTake]:
    """Names that look like a take's may be those of single scans of several people."""
    people, fitted = _people(fits, take.numbered), {fit.row.scan for fit in fits}
    slot_of, left = dict(zip(take.scans, take.slots, strict=True)), set(take.scans) - fitted
    for own in sorted(people, key=len, reverse=True):
        # A failed frame goes with the longest take.
        scans = {fit.row.scan for fit in own} | (
            left if len(own) > 1 or (take.numbered and len(people) == 1) else set()
        )
        left, by_slot = left - scans, {slot_of[scan]: rows[scan] for scan in scans}
        in_slots = tuple(by_slot.get(slot) for slot in range(min(by_slot), max(by_slot) + 1))
        yield SavedTake(in_slots, tuple(own), take.folder, take.title if len(in_slots) > 1 else "")
    if left and take.numbered and not people:
        yield SavedTake(tuple(rows[scan] for scan in take.scans), (), take.folder, take.title)
    else:
        yield from (SavedTake((rows[scan],), (), take.folder, "") for scan in take.scans if scan in left)


def _people(fits: Sequence[SavedFit], numbered: bool) -> list[list[SavedFit]]:
    """Frames that were fitted as one take have the very same shape. Other runs end where the shape steps, and stays."""
    same_shape = defaultdict(list)
    for fit in fits:
        same_shape[fit.body_model_hash, fit.parameters.betas.tobytes()].append(fit)
    # So do two copies of one scan, as a held frame gives. But their pose is the same too.
    was_one_take = any(len({fit.parameters.pose.tobytes() for fit in own}) > 1 for own in same_shape.values())
    if was_one_take or len(fits) < 2 or not numbered:
        return list(same_shape.values())
    betas = np.array([fit.parameters.betas[:10] for fit in fits])
    steps = lengths(np.diff(betas, axis=0)) > _OTHER_PERSON
    people = [[fits[0]]]
    for at, (before, fit) in enumerate(pairwise(fits), 1):
        lasting = lengths(np.median(betas[at : at + 3], axis=0) - np.median(betas[max(at - 3, 0) : at], axis=0))
        stays = lasting > _OTHER_PERSON and 1 < at < len(fits) - 1
        if steps.mean() > 0.5 or (steps[at - 1] and stays) or before.body_model_hash != fit.body_model_hash:
            people.append([])
        people[-1].append(fit)
    return people
