"""4D-Dress as it unpacks: `<subject>/<Inner|Outer>/Take<n>/`, with `Meshes_pkl/` and `SMPL/`."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial

from etch_core.body.markers import SMPL_MARKER_VERTICES
from etch_core.body.model import Gender, spelled_gender
from etch_core.body.posing import pose_body
from etch_core.body.skeleton import BODY_JOINTS
from etch_core.datasets import splits, truth
from etch_core.datasets.array_file import ArrayFile
from etch_core.datasets.source import Frame, FrameRef, Listing, TrueBody
from etch_core.datasets.tree import Tree, fingerprint
from etch_core.errors import InputError
from etch_core.mesh import Mesh
from etch_core.scans.reading import scan_from_arrays

_FRAME_FILE = re.compile(r"mesh-f(\d+)(?:\.pkl|_smpl\.pkl|_smpl\.ply)")


@dataclass(frozen=True)
class Dress4DSource:
    url: str
    body_model: str | None
    all_frames: bool = False

    def list_frames(self) -> Listing:
        tree = Tree(self.url)
        tree.require_mounted()
        frames: list[FrameRef] = []
        found: Counter[splits.Take] = Counter()
        model_of = cache(partial(truth.smpl_model, self.body_model, dataset="4D-Dress"))
        for subject, outfit, name in _take_folders(tree):
            folder, take = f"{subject}/{outfit}/{name}", (subject, f"{outfit}_{name}")
            stamps = tree.files(f"{folder}/Meshes_pkl", (".pkl",)) | tree.files(f"{folder}/SMPL", (".pkl", ".ply"))
            # A frame that lacks one of its files is listed too, so that it is counted and shifts no stride.
            numbers = sorted({match[1] for file in stamps if (match := _FRAME_FILE.fullmatch(file))}, key=int)
            if not numbers:
                continue
            found[take] = len(numbers)
            split, gender = splits.dress4d_split(take), _gender(tree, folder, subject)
            for number in numbers[:: splits.DRESS4D_VAL_STRIDE if split == "val" and not self.all_frames else 1]:
                parts = [stamps.get(f"mesh-f{number}{end}", "") for end in (".pkl", "_smpl.pkl", "_smpl.ply")]
                frames.append(
                    FrameRef(
                        frame_id=f"{subject}_{outfit}_{name}_{number}",
                        split=split,
                        subject=subject,
                        sequence=take[1],
                        frame_index=int(number),
                        fps=splits.DRESS4D_FPS,
                        outfit=outfit,
                        gender=gender,
                        tags=(),
                        source_uri=tree.locate(f"{folder}/Meshes_pkl/mesh-f{number}.pkl"),
                        fingerprint=fingerprint(*parts, model_of(gender).digest),
                    )
                )
        if not frames:
            raise InputError(
                f"{self.url} holds no 4D-Dress frame. Unpack the archives, and give the folder that holds "
                "<subject>/<Inner|Outer>/Take<n>/Meshes_pkl/mesh-f<frame>.pkl."
            )
        published = {take: (splits.dress4d_split(take), len(it.frames)) for take, it in splits.dress4d_takes().items()}
        strides = (
            "every frame" if self.all_frames else f"every training frame, every {splits.DRESS4D_VAL_STRIDE}th of val"
        )
        protocol = f"4D-Dress, the paper's split by take; {strides}; {splits.DEV_RULE}"
        return Listing(frames, splits.missing_takes(published, found), protocol)

    def load(self, frame: FrameRef) -> Frame:
        """Scan and body share one frame as stored, so the take's `rotation` and `offset` are left alone."""
        tree = Tree(self.url)
        path = tree.path_of(frame.source_uri)
        stored = ArrayFile.read(tree, path)
        scan = scan_from_arrays(stored.triples("vertices"), stored.triples("faces"), stored.name)

        stem = f"{path.removesuffix('.pkl').replace('/Meshes_pkl/', '/SMPL/')}_smpl"
        model, body = truth.smpl_model(self.body_model, frame.gender, "4D-Dress"), tree.scan(f"{stem}.ply")
        truth.require_triangles(body, model.rest_mesh, tree.locate(f"{stem}.ply"))
        parameters = truth.read_parameters(ArrayFile.read(tree, f"{stem}.pkl"), model)
        posed = pose_body(model, parameters)
        truth.require_same_body(body, posed.mesh, tree.locate(f"{stem}.ply"))
        true_body = TrueBody(
            Mesh(body.vertices, model.faces), posed.joints[:BODY_JOINTS], SMPL_MARKER_VERTICES, parameters
        )
        return Frame(scan, true_body)


def _take_folders(tree: Tree) -> Iterator[tuple[str, str, str]]:
    for subject in filter(re.compile(r"\d{5}").fullmatch, tree.names()):
        for outfit in ("Inner", "Outer"):
            for take in filter(re.compile(r"Take\d+").fullmatch, tree.names(f"{subject}/{outfit}")):
                yield subject, outfit, take


def _gender(tree: Tree, folder: str, subject: str) -> Gender:
    with suppress(InputError):
        if gender := spelled_gender(ArrayFile.read(tree, f"{folder}/basic_info.pkl").text("gender")):
            return gender
    if gender := splits.dress4d_gender(subject):
        return gender
    raise InputError(f"{tree.locate(folder)}/basic_info.pkl gives no gender, and 4D-Dress has no subject {subject}.")
