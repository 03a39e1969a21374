"""Finds each frame's files among another method's outputs."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import PurePosixPath

from etch_core.datasets import splits
from etch_core.datasets.selection import Named
from etch_core.datasets.tree import Tree
from etch_core.errors import InputError
from etch_core.store.records import DatasetVersion

ARRAY_SUFFIXES = (".npz", ".pkl")
_SUFFIXES = (".ply", ".obj", ".off", ".glb", *ARRAY_SUFFIXES)
_Name = tuple[str, ...]


@dataclass(frozen=True)
class Layout:
    method: str
    pattern: str
    """Matches the path of a body's file. Its first group ends in the frame's name."""
    counts_cape_frames: bool = False
    """Whether a CAPE frame is named by its place in the sequence, from 1, and not by its number."""
    may_lack_transl: bool = False
    has_stages: bool = False
    """Whether each refinement writes a file, whose name extends that of the stage before."""


_LAYOUTS = (
    Layout(
        "ETCH",
        r"(?:.*/)?(?:forwarded_smpl_mesh_on_pred_(?!with_markers_)|output_smpl_info_)(.+)\.(?:obj|npz)",
        counts_cape_frames=True,
        may_lack_transl=True,
    ),
    Layout("PTF", r"(.+)minimal\.registered\.ply", counts_cape_frames=True),
    Layout("NICP", r"(.+)/out[^/+]*\.ply", has_stages=True),
    Layout("IPNet", r"(.+?)(?:/body)?_smpl\.obj"),
    Layout("", r"(.+)\.\w+", may_lack_transl=True),
)


@dataclass(frozen=True)
class FoundFiles:
    layout: Layout
    paths: Mapping[str, Sequence[str]]
    """By frame id: a mesh, a file of arrays, or one of each."""
    stamps: Mapping[str, str]


def find_predictions(tree: Tree, dataset: DatasetVersion, frames: Sequence[Named]) -> FoundFiles:
    """`frames` are all those of their takes."""
    tree.require_mounted()
    stamps, frame_ids = tree.files("", _SUFFIXES), {frame.frame_id for frame in frames}
    for layout in _LAYOUTS:
        named = {path: match[1] for path in sorted(stamps) if (match := re.fullmatch(layout.pattern, path))}
        by_place = layout.counts_cape_frames and dataset.source.kind == "cape" and bool(named)
        owners, paths = _owners(frames, _cape_places(dataset, frames) if by_place else None), defaultdict(list)
        for path, name in named.items():
            if frame_id := _owner(name, owners, () if by_place else frame_ids):
                paths[frame_id].append(path)
        if paths:
            return FoundFiles(layout, {frame_id: _chosen(tree, layout, own) for frame_id, own in paths.items()}, stamps)
    raise InputError(
        f"{tree.url} holds no prediction for these frames of {dataset.reference}. Name each file after its frame, "
        f"such as {frames[0].frame_id}.ply, or give the output folder of ETCH, PTF, NICP or IPNet."
    )


def _words(name: str) -> _Name:
    """Writers differ in separators, letter case and leading zeros."""
    return tuple(word.lstrip("0") or "0" for word in re.findall(r"[^\W_]+", name.casefold()))


def _owners(frames: Sequence[Named], places: Mapping[str, int] | None) -> dict[_Name, set[str]]:
    owners = defaultdict(set)
    for frame in frames:
        number = frame.frame_index if places is None else places[frame.frame_id]
        names = [f"{frame.subject}/{take}/{number}" for take in (frame.sequence, f"{frame.sequence}/{frame.sequence}")]
        for name in names if places else (frame.frame_id, *names):
            owners[_words(name)].add(frame.frame_id)
        # A scan's bare file name counts only with no folder before it, since any other take may have the same.
        if not places:
            owners[("/", *_words(PurePosixPath(frame.source_uri).stem))].add(frame.frame_id)
    return owners


def _owner(name: str, owners: Mapping[_Name, set[str]], frame_ids: Collection[str]) -> str | None:
    """Folders before the frame's name are passed over."""
    parts = name.split("/")
    for ending in ("/".join(parts[start:]) for start in range(len(parts))):
        if ending in frame_ids:
            return ending
        if len(found := owners.get(_words(ending), set())) == 1:
            return min(found)
    found = owners.get(("/", *_words(name)), set())
    return min(found) if len(found) == 1 else None


def _cape_places(dataset: DatasetVersion, frames: Sequence[Named]) -> dict[str, int]:
    if "frame" in dataset.source.selection:
        raise InputError(
            f"These predictions count CAPE's frames by their place in the sequence, which {dataset.reference} cannot "
            "tell, since it was made with --frame. Preprocess whole sequences."
        )
    takes = defaultdict(set)
    for frame in frames:
        takes[frame.subject, frame.sequence].add(frame.frame_id)
    for shard in dataset.shards:
        takes[shard.subject, shard.sequence].update(problem.frame_id for problem in shard.set_aside)

    def places(take: splits.Take) -> Iterator[tuple[str, int]]:
        stride = splits.CAPE_VAL_STRIDE if splits.cape_split(take) == "val" else splits.CAPE_TRAIN_STRIDE
        for place, frame_id in enumerate(sorted(takes[take])):
            yield frame_id, 1 + place * (1 if "all_frames" in dataset.source.options else stride)

    return {frame_id: place for take in takes for frame_id, place in places(take)}


def _chosen(tree: Tree, layout: Layout, paths: list[str]) -> list[str]:
    stems = [path.rpartition(".")[0] for path in paths]
    if layout.has_stages and all(later.startswith(f"{earlier}_") for earlier, later in pairwise(stems)):
        return paths[-1:]
    arrays = [path for path in paths if path.lower().endswith(ARRAY_SUFFIXES)]
    for alike in (arrays, [path for path in paths if path not in arrays]):
        if len(alike) > 1:
            raise InputError(
                f"{tree.locate(alike[0])} and {tree.locate(alike[1])} are for the same frame. "
                "Give a folder with the outputs of one run."
            )
    return paths
