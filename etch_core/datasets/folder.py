"""The user's own scans, as `<subject>/<sequence>/<frame>`, with optional true bodies and a table of takes."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from scipy.spatial.distance import cdist

from etch_core.body.files import load_body_model
from etch_core.body.model import Gender, spelled_gender
from etch_core.datasets import splits, truth
from etch_core.datasets.array_file import ArrayFile
from etch_core.datasets.folder_bodies import BODY_SUFFIXES, read_true_body
from etch_core.datasets.source import Frame, FrameRef, Listing
from etch_core.datasets.take_table import TakeFacts, read_take_table
from etch_core.datasets.tree import Tree, fingerprint
from etch_core.errors import InputError
from etch_core.mesh import Mesh, lengths
from etch_core.scans.reading import SCAN_SUFFIXES
from etch_core.scans.sampling import sample_points
from etch_core.scans.units import METRES_PER_UNIT, Units

_DEFAULT_FPS = 30.0
# From a crouch to a reach overhead. A standing person in the nearest wrong unit measures 0.7 or 4.4.
_LENGTH_M = (0.8, 3.2)
_NEAR_SCAN_M = 0.12
_LEAST_SURFACE_M2 = 0.6


@dataclass(frozen=True)
class FolderSource:
    url: str
    body_model: str | None = None
    bodies: str | None = None
    table: str | None = None
    units: Units = "m"

    def list_frames(self) -> Listing:
        tree = Tree(self.url)
        scans = self._scans()
        bodies = self._bodies(scans)
        takes: dict[splits.Take, list[str]] = defaultdict(list)
        for stem in sorted(scans):
            folders = stem.split("/")[:-1] or [self.url.rpartition("/")[2]]
            takes[folders[0], "/".join(folders[1:]) or folders[0]].append(stem)
        table = self._table(takes)

        frames = []
        model_of = cache(partial(load_body_model, self.body_model))
        for (subject, sequence), stems in takes.items():
            facts = table.get((subject, sequence), TakeFacts()).over(table.get((subject, ""), TakeFacts()))
            body_paths = [path for stem in stems for path in bodies.get(stem, {})]
            split, gender = facts.split or splits.subject_split(subject), facts.gender or self._gender(body_paths)
            # With no gender given anywhere, a single gendered model says which it is.
            gender = gender or (model_of(None).gender if self.body_model else "neutral")
            model = model_of(gender).digest if body_paths else ""
            for stem in stems:
                path, stamp = scans[stem]
                truth_stamps = [*bodies[stem].values(), model] if stem in bodies else []
                frames.append(
                    FrameRef(
                        frame_id=stem,
                        split=split,
                        subject=subject,
                        sequence=sequence,
                        frame_index=int(["0", *re.findall(r"\d+", stem.rpartition("/")[2])][-1][-15:]),
                        fps=facts.fps or _DEFAULT_FPS,
                        outfit=facts.outfit or "",
                        gender=gender,
                        tags=facts.tags,
                        source_uri=tree.locate(path),
                        fingerprint=fingerprint(stamp, self.units, *truth_stamps),
                        has_truth=stem in bodies,
                    )
                )
        expected = {take: (facts.split or splits.subject_split(take[0]), 1) for take, facts in table.items()}
        found = {take: 1 for subject, sequence in takes for take in ((subject, sequence), (subject, ""))}
        rule = f"by the table, or else {splits.SUBJECT_RULE}" if table else splits.SUBJECT_RULE
        return Listing(frames, splits.missing_takes(expected, found), f"own scans, split {rule}; every frame")

    def load(self, frame: FrameRef) -> Frame:
        tree, metres_per_unit = Tree(self.url), METRES_PER_UNIT[self.units]
        stored = tree.scan(tree.path_of(frame.source_uri))
        scan = Mesh(stored.vertices * metres_per_unit, stored.faces)
        body = None
        if self.bodies and (paths := _body_paths(Tree(self.bodies), frame.frame_id)):
            body = read_true_body(Tree(self.bodies), paths, self.body_model, frame.gender, metres_per_unit)
        _require_human_size(Frame(scan, body), frame.source_uri, self.units)
        return Frame(scan, body)

    def _scans(self) -> dict[str, tuple[str, str]]:
        """Each scan's path and stamp, by its path without the suffix."""
        tree = Tree(self.url)
        tree.require_mounted()
        scans: dict[str, tuple[str, str]] = {}
        for path, stamp in tree.files("", SCAN_SUFFIXES).items():
            if self.bodies and self.bodies.startswith(self.url) and tree.locate(path).startswith(f"{self.bodies}/"):
                continue
            if (other := scans.setdefault(path.rpartition(".")[0], (path, stamp))[0]) != path:
                raise InputError(f"{tree.locate(path)} and {other} would be the same frame. Move one of them away.")
        if not scans:
            raise InputError(f"{self.url} holds no scans ({', '.join(SCAN_SUFFIXES)}) outside the folder of bodies.")
        return scans

    def _bodies(self, scans: dict[str, tuple[str, str]]) -> dict[str, dict[str, str]]:
        """The stamps of each scan's body files, by path."""
        if self.bodies is None:
            return {}
        tree = Tree(self.bodies)
        tree.require_mounted()
        by_stem: dict[str, dict[str, str]] = defaultdict(dict)
        for path, stamp in sorted(tree.files("", tuple(map(str.lower, BODY_SUFFIXES))).items()):
            if not path.endswith(BODY_SUFFIXES):
                raise InputError(f"{tree.locate(path)} has a suffix in mixed case. Rename it, in lower case.")
            by_stem[path.rpartition(".")[0]][path] = stamp
        uses = Counter(stem.rpartition("/")[2] for stem in scans)
        bodies = {}
        for stem in scans:
            if stem in by_stem:
                bodies[stem] = by_stem[stem]
            elif (name := stem.rpartition("/")[2]) in by_stem:
                if uses[name] > 1:
                    raise InputError(
                        f"{tree.locate(name)} fits {uses[name]} scans by name. Move it to {tree.locate(stem)}."
                    )
                bodies[stem] = by_stem[name]
        if not bodies:
            raise InputError(
                f"No body matches a scan. One for {min(scans)} would be {tree.locate(min(scans))}.ply, .obj or .npz."
            )
        return bodies

    def _table(self, takes: dict[splits.Take, list[str]]) -> dict[splits.Take, TakeFacts]:
        if self.table is None:
            return {}
        folder, _, name = self.table.rpartition("/")
        if not Tree(folder).has(name):
            raise InputError(f"The table {self.table} does not exist. Check its path.")
        table = read_take_table(Tree(folder).read(name), self.table, takes)
        if not any(take in table or (take[0], "") in table for take in takes):
            raise InputError(
                f"No row of {self.table} names a take. Spell them as the folders: {', '.join(min(takes))}."
            )
        return table

    def _gender(self, body_paths: list[str]) -> Gender | None:
        """What the take's first parameters say."""
        for path in [path for path in body_paths if path.lower().endswith(".npz")][:3]:
            with suppress(InputError):
                return spelled_gender(ArrayFile.read(Tree(str(self.bodies)), path).text("gender"))
        return None


def _body_paths(bodies: Tree, stem: str) -> list[str]:
    for name in (stem, stem.rpartition("/")[2]):
        if paths := list(filter(bodies.has, (name + suffix for suffix in BODY_SUFFIXES))):
            return paths
    return []


def _require_human_size(frame: Frame, name: str, units: Units) -> None:
    scan, body = frame.scan, frame.body
    points = sample_points(scan, 4096, np.random.default_rng(0)).points
    low, high = np.quantile(points @ np.linalg.eigh(np.cov(points.T, bias=True))[1][:, -1], (0.002, 0.998))
    length_m = high - low
    too_small = length_m < _LENGTH_M[0] or (
        scan.has_faces and lengths(scan.face_vectors()).sum() / 2 < _LEAST_SURFACE_M2
    )
    too_large = length_m > _LENGTH_M[1]
    if too_large and body:
        # A floor makes a scan larger than its person. The unit is right if the scan still hugs the true body.
        too_large = np.median(cdist(body.mesh.vertices[body.marker_vertices], points).min(axis=1)) > _NEAR_SCAN_M
    if too_small or too_large:
        length = length_m / METRES_PER_UNIT[units]
        fitting = [unit for unit, metres in METRES_PER_UNIT.items() if unit != units and 1.1 < length * metres < 2.6]
        advice = f"Give --units {fitting[0]}" if fitting else "Check --units, or scale it and crop it to the person"
        raise truth.MismatchError(f"{name} is not the size of a person: it is {length:.4g} {units} long. {advice}.")
