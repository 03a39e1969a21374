"""The ETCH authors' processed data: `model/<id>/<id>.obj`, and the body and its joints in `smplh/<id>/`."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from etch_core.body.markers import SMPL_MARKER_VERTICES, SMPL_VERTEX_COUNT
from etch_core.body.model import BodyParameters, Gender
from etch_core.body.skeleton import BODY_JOINTS, HAND_JOINTS
from etch_core.datasets import splits, truth
from etch_core.datasets.array_file import ArrayFile
from etch_core.datasets.source import Frame, FrameRef, Listing, TrueBody
from etch_core.datasets.tree import Tree, fingerprint
from etch_core.errors import InputError
from etch_core.split import Split
from etch_core.unpickling import load_pickle

_BODY_FOLDERS = {"model": "smplh", "model_reorganized": "smpl_reorganized"}
_DATA_FOLDERS = ("", "data_processed/", "cape_release/", "4D-DRESS/data_processed/", "CAPE_reorganized/cape_release/")
# The form of CAPE's ids is unconfirmed. PTF's paths name the sequence twice, and put a dot before the number.
_ID = re.compile(r"([^_]+)(?:_(.+?)(?:[_.]\2)?)??(?:[_.-](\d{1,15}))?")
_GENDERS: dict[float, Gender] = {0: "female", 1: "male"}


@dataclass(frozen=True)
class EtchSource:
    url: str
    all_frames: bool = False

    def list_frames(self) -> Listing:
        tree = Tree(self.url)
        tree.require_mounted()
        scan_folder, body_folder = _find_folders(tree)
        scans, bodies = tree.files(scan_folder, (".obj",)), tree.files(body_folder, (".obj", ".npz"))
        takes: dict[splits.Take, list[tuple[int, str]]] = defaultdict(list)
        for name in {path.partition("/")[0] for path in (*scans, *bodies) if "/" in path}:
            take, index = _parse_id(name)
            takes[take].append((index, name))
        if not takes:
            raise InputError(f"{tree.locate(scan_folder)} holds no <id>/<id>.obj. Check that the download is complete.")

        training_ids, val_ids = _id_lists(tree)
        frames = []
        for take, members in sorted(takes.items()):
            members.sort()
            is_dress4d = bool(splits.DRESS4D_SEQUENCE.fullmatch(take[1]))
            is_cape = not is_dress4d and take[0] in splits.CAPE_GENDERS
            gender = _take_gender(tree, body_folder, [name for _, name in members]) or "neutral"
            split = (
                splits.dress4d_split(take)
                if is_dress4d
                else splits.cape_split(take)
                if is_cape
                else splits.subject_split(take[0])
            )
            chosen = members
            if listed := [member for member in members if member[1] in val_ids]:
                split, chosen = "val", listed
            elif any(name in training_ids for _, name in members):
                split = splits.training_split(take)
            elif is_dress4d and split == "val" and not _already_strided([index for index, _ in members]):
                chosen = members[:: splits.DRESS4D_VAL_STRIDE]
            for index, name in members if self.all_frames else chosen:
                paths = (f"{name}/mesh_smpl_{name}.obj", f"{name}/info_{name}.npz")
                frames.append(
                    FrameRef(
                        frame_id=name,
                        split=split,
                        subject=take[0],
                        sequence=take[1],
                        frame_index=index,
                        fps=splits.CAPE_FPS if is_cape else splits.DRESS4D_FPS,
                        outfit=take[1].partition("_")[0] if is_dress4d or is_cape else "",
                        gender=gender,
                        tags=(),
                        source_uri=tree.locate(f"{scan_folder}/{name}/{name}.obj"),
                        fingerprint=fingerprint(
                            scans.get(f"{name}/{name}.obj", ""), *(bodies.get(p, "") for p in paths)
                        ),
                    )
                )
        rule = "the id lists beside it" if training_ids or val_ids else "the paper's split"
        protocol = f"the ETCH authors' layout, {rule}{'; every frame' * self.all_frames}; {splits.DEV_RULE}"
        listed_ids: dict[str, Split] = {name: "val" if name in val_ids else "train" for name in training_ids | val_ids}
        return Listing(frames, _missing(frames, listed_ids), protocol)

    def load(self, frame: FrameRef) -> Frame:
        tree, name = Tree(self.url), frame.frame_id
        path = tree.path_of(frame.source_uri)
        data_folder, _, scan_folder = path.removesuffix(f"/{name}/{name}.obj").rpartition("/")
        folder = f"{data_folder}/{_BODY_FOLDERS[scan_folder]}/{name}".lstrip("/")
        scan, body = tree.scan(path), tree.scan(f"{folder}/mesh_smpl_{name}.obj")
        if len(body.vertices) != SMPL_VERTEX_COUNT or not body.has_faces:
            raise truth.MismatchError(
                f"{tree.locate(folder)}: the body has {len(body.vertices)} vertices and {len(body.faces)} faces, "
                f"but the paper's markers are for SMPL's mesh of {SMPL_VERTEX_COUNT} vertices."
            )
        info = ArrayFile.read(tree, f"{folder}/info_{name}.npz")
        if _stored_gender(info) != frame.gender:
            raise InputError(f"{info.name}: 'gender' differs from the rest of its take, which is {frame.gender}.")
        joints = info.triples("joints")[:BODY_JOINTS]
        inside = (joints > body.vertices.min(axis=0) - 0.05) & (joints < body.vertices.max(axis=0) + 0.05)
        if len(joints) < BODY_JOINTS or not inside.all():
            raise truth.MismatchError(
                f"{info.name}: 'joints' must start with {BODY_JOINTS} joints that lie in the body."
            )
        truth.require_human_size(body, tree.locate(folder))
        return Frame(scan, TrueBody(body, joints, SMPL_MARKER_VERTICES, _parameters(info)))


def _find_folders(tree: Tree) -> tuple[str, str]:
    found = [
        (folder + scans, folder + bodies)
        for folder in _DATA_FOLDERS
        for scans, bodies in _BODY_FOLDERS.items()
        if {scans, bodies} <= set(tree.names(folder))
    ]
    if len(found) > 1:
        choices = " or ".join(tree.locate(scans.rpartition("/")[0]) for scans, _ in found)
        raise InputError(f"{tree.url} holds several datasets. Give one: {choices}.")
    if not found:
        raise InputError(
            f"{tree.url} lacks model/ and smplh/, or model_reorganized/ and smpl_reorganized/. Give their folder."
        )
    return found[0]


def _id_lists(tree: Tree) -> tuple[set[str], set[str]]:
    def ids(*names: str) -> set[str]:
        found: set[str] = set()
        for folder in (name for name in tree.names() if name.startswith("useful_data")):
            for path in filter(tree.has, (f"{folder}/{name}" for name in names)):
                if not isinstance(listed := load_pickle(tree.read(path), tree.locate(path)), list | tuple | set):
                    raise InputError(f"{tree.locate(path)} is not a list of ids. Download it again, or remove it.")
                found.update(map(str, listed))
        return found

    return ids("train_ids.pkl"), ids("val_ids_sampled_ratio10.pkl", "val_ids.pkl")


def _already_strided(indices: list[int]) -> bool:
    """Some keep only the validation frames that the paper reports."""
    return all((after - before) % splits.DRESS4D_VAL_STRIDE == 0 for before, after in pairwise(indices))


def _parse_id(name: str) -> tuple[splits.Take, int]:
    subject, sequence, number = match.groups("") if (match := _ID.fullmatch(name)) else (name, "", "")
    return (subject, sequence or subject), int(number or 0)


def _missing(frames: list[FrameRef], listed_ids: dict[str, Split]) -> list[str]:
    """By the id lists beside the data, and by the published split."""
    found: dict[splits.Take, int] = defaultdict(int)
    for frame in frames:
        found[frame.subject, frame.sequence if splits.DRESS4D_SEQUENCE.fullmatch(frame.sequence) else ""] += 1
    expected: dict[splits.Take, tuple[Split, int]] = {}
    if any(sequence for _, sequence in found):
        for take, published in splits.dress4d_takes().items():
            stride = splits.DRESS4D_VAL_STRIDE if published.is_val else 1
            expected[take] = (splits.dress4d_split(take), len(published.frames[::stride]))
    elif any(subject in splits.CAPE_GENDERS for subject, _ in found):
        expected = splits.cape_subjects()
    present = {frame.frame_id for frame in frames}
    listed: dict[tuple[splits.Take, Split], list[str]] = defaultdict(list)
    for name, split in listed_ids.items():
        listed[_parse_id(name)[0], split].append(name)
    for (take, split), names in listed.items():
        if not present.issuperset(names):
            expected[take], found[take] = (split, len(names)), len(present.intersection(names))
    return splits.missing_takes(expected, found)


def _take_gender(tree: Tree, body_folder: str, names: list[str]) -> Gender | None:
    for name in names[:3]:
        with suppress(InputError):
            return _stored_gender(ArrayFile.read(tree, f"{body_folder}/{name}/info_{name}.npz"))
    return None


def _stored_gender(info: ArrayFile) -> Gender:
    if (gender := _GENDERS.get(info.numbers("gender", 1)[0])) is None:
        raise InputError(f"{info.name}: 'gender' is {info.text('gender')}, not 0 (female) or 1 (male).")
    return gender


def _parameters(info: ArrayFile) -> BodyParameters | None:
    """SMPL-H's, as stored. The authors' code needs none of these keys, so a file may lack them."""
    joints = {
        "global_orient": 1,
        "body_pose": BODY_JOINTS - 1,
        "left_hand_pose": HAND_JOINTS,
        "right_hand_pose": HAND_JOINTS,
    }
    if not all(key in info for key in (*joints, "betas", "transl")):
        return None
    pose = np.concatenate([info.triples(key, count) for key, count in joints.items()])
    return BodyParameters(info.numbers("betas"), pose, info.numbers("transl", 3))
