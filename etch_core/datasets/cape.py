"""CAPE as downloaded. The true body is the subject's minimal shape, posed, as PTF builds it for the paper."""

import logging
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from jaxtyping import Float

from etch_core.body.markers import SMPL_MARKER_VERTICES, SMPL_VERTEX_COUNT
from etch_core.body.model import BodyModel, BodyParameters, Gender, spelled_gender
from etch_core.body.posing import joint_moves, pose_body
from etch_core.body.skeleton import BODY_JOINTS
from etch_core.datasets import splits, truth
from etch_core.datasets.array_file import ArrayFile
from etch_core.datasets.source import Frame, FrameRef, Listing, TrueBody
from etch_core.datasets.tree import Tree, fingerprint
from etch_core.errors import InputError
from etch_core.mesh import Mesh

_RELEASE_FOLDERS = ("cape_release/", "", "cape_release.zip/cape_release/")
_BETAS_FOLDERS = (
    "minimal_body_params/",
    "minimal_body_params.zip/minimal_body_params/",
    "minimal_body_params.zip/",
    "",
)
_FRAME_FILE = re.compile(r"(?:.*/)?([^/]+)/\1\.(\d+)\.npz")
_LISTED_SEQUENCE = re.compile(r"^\s*([A-Za-z]+_\S+)[ \t]+(\d+)", re.MULTILINE)
# That posing `v_cano` gives `v_posed` is unconfirmed, so a small gap is only logged.
_LOGGED_GAP_M, _REFUSED_GAP_M = 0.001, 0.02
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CapeSource:
    url: str
    body_model: str | None
    all_frames: bool = False

    def list_frames(self) -> Listing:
        Tree(self.url).require_mounted()
        release = _find_release(self.url)
        tree, takes = release.tree, release.takes()
        if not takes:
            raise InputError(
                f"{self.url} holds no CAPE frame. Put each subject's zip or folder beside cape_release/, "
                "or in cape_release/sequences/."
            )
        faces = ArrayFile.read(tree, f"{release.folder}misc/smpl_tris.npy")
        dataset_mesh = Mesh(np.zeros((SMPL_VERTEX_COUNT, 3)), faces.triples("array").astype(np.int64))
        frames = []
        for subject in sorted({subject for subject, _ in takes}):
            gender = release.gender(subject)
            model = truth.smpl_model(self.body_model, gender, "CAPE")
            truth.require_triangles(dataset_mesh, model.rest_mesh, faces.name)
            shape = release.shape(subject)
            for take in sorted(take for take in takes if take[0] == subject):
                split = splits.cape_split(take)
                stride = splits.CAPE_VAL_STRIDE if split == "val" else splits.CAPE_TRAIN_STRIDE
                frames += [
                    FrameRef(
                        frame_id=f"{subject}_{take[1]}_{number}",
                        split=split,
                        subject=subject,
                        sequence=take[1],
                        frame_index=int(number),
                        fps=splits.CAPE_FPS,
                        outfit=take[1].partition("_")[0],
                        gender=gender,
                        tags=(),
                        source_uri=tree.locate(path),
                        fingerprint=fingerprint(stamp, shape.stamp, model.digest),
                    )
                    for number, (path, stamp) in sorted(takes[take].items())[:: 1 if self.all_frames else stride]
                ]
        strides = f"every {splits.CAPE_TRAIN_STRIDE}th training frame, every {splits.CAPE_VAL_STRIDE}th of val"
        protocol = (
            f"CAPE, the paper's split by subject; {'every frame' if self.all_frames else strides}; {splits.DEV_RULE}"
        )
        return Listing(frames, release.missing({take: len(files) for take, files in takes.items()}), protocol)

    def load(self, frame: FrameRef) -> Frame:
        release = _find_release(self.url)
        stored = ArrayFile.read(release.tree, release.tree.path_of(frame.source_uri))
        shape, smpl = release.shape(frame.subject), truth.smpl_model(self.body_model, frame.gender, "CAPE")
        model = _with_template(smpl, shape.minimal.tobytes())
        pose, transl = stored.triples("pose", len(model.parents)), stored.numbers("transl", 3)
        body = pose_body(model, BodyParameters(np.zeros(1), pose, transl))
        # Skinning is linear, so the clothes are the body plus their rest offsets, turned as its vertices are.
        offsets = stored.triples("v_cano", SMPL_VERTEX_COUNT) - shape.minimal
        turns = np.tensordot(model.skinning_weights, joint_moves(model, np.zeros_like(pose), pose)[..., :3], 1)
        scan = Mesh(body.mesh.vertices + np.einsum("vij,vj->vi", turns, offsets), model.faces)
        published = Mesh(stored.triples("v_posed", SMPL_VERTEX_COUNT), model.faces)
        if (gap_m := truth.require_same_body(published, scan, stored.name, _REFUSED_GAP_M)) > _LOGGED_GAP_M:
            _log_gap(frame.subject, round(1000 * gap_m))
        parameters = (
            None if shape.betas is None else BodyParameters(shape.betas[: smpl.shapedirs.shape[2]], pose, transl)
        )
        true_body = TrueBody(body.mesh, body.joints[:BODY_JOINTS], SMPL_MARKER_VERTICES, parameters)
        return Frame(scan, true_body)


@dataclass(frozen=True, eq=False)
class _Shape:
    minimal: Float[np.ndarray, "6890 3"]
    betas: Float[np.ndarray, "betas"] | None
    """A later fit, which only comes near the minimal shape."""

    @cached_property
    def stamp(self) -> str:
        return fingerprint(self.minimal.tobytes().hex(), "" if self.betas is None else self.betas.tobytes().hex())


@dataclass(frozen=True)
class _Release:
    tree: Tree
    folder: str

    def takes(self) -> dict[splits.Take, dict[str, tuple[str, str]]]:
        """Each frame's path and stamp, by its number. A frame that is both zipped and unpacked counts once."""
        places = [(f, name) for f in {"", self.folder, f"{self.folder}sequences/"} for name in self.tree.names(f)]
        takes: dict[splits.Take, dict[str, tuple[str, str]]] = defaultdict(dict)
        for folder, name in sorted(places, key=lambda place: (place[1], place[0])):
            if re.fullmatch(r"\d{5}(\.zip)?", name):
                for path, stamp in self.tree.files(folder + name, (".npz",)).items():
                    if match := _FRAME_FILE.fullmatch(path):
                        takes[name[:5], match[1]].setdefault(match[2], (f"{folder}{name}/{path}", stamp))
        return takes

    def gender(self, subject: str) -> Gender:
        path = f"{self.folder}misc/subj_genders.pkl"
        listed = spelled_gender(ArrayFile.read(self.tree, path).text(subject)) if self.tree.has(path) else None
        if gender := listed or splits.CAPE_GENDERS.get(subject):
            return gender
        raise InputError(f"{self.tree.locate(path)} gives no gender for {subject}. Download cape_release again.")

    def shape(self, subject: str) -> _Shape:
        stem = f"minimal_body_shape/{subject}/{subject}"
        minimal = ArrayFile.read(self.tree, f"{self.folder}{stem}_minimal.npy").triples("array", SMPL_VERTEX_COUNT)
        fit = next(
            filter(self.tree.has, (f"{folder}{stem}_param.pkl" for folder in (self.folder, *_BETAS_FOLDERS))), None
        )
        return _Shape(minimal, ArrayFile.read(self.tree, fit).numbers("betas")[:10] if fit else None)

    def missing(self, found: dict[splits.Take, int]) -> list[str]:
        expected = splits.cape_subjects()
        for subject in {subject for subject, _ in found}:
            expected.pop((subject, ""), None)
            if self.tree.has(path := f"{self.folder}seq_lists/seq_list_{subject}.txt"):
                for sequence, count in _LISTED_SEQUENCE.findall(self.tree.read(path).decode("latin1")):
                    # One published frame has a mangled name, so one frame short is complete.
                    short = found.get((subject, sequence), 0) < max(int(count) - 1, 1)
                    expected[subject, sequence] = (splits.cape_split((subject, sequence)), int(count) * short)
        return splits.missing_takes(expected, found)


def _find_release(url: str) -> _Release:
    # The subjects may lie beside cape_release, so that is never the root.
    tree = Tree(url.removesuffix("/cape_release"))
    for folder in _RELEASE_FOLDERS:
        if tree.has(f"{folder}misc/smpl_tris.npy"):
            return _Release(tree, folder)
    raise InputError(f"{url} lacks cape_release/misc/smpl_tris.npy. Give the folder that holds cape_release.")


@lru_cache(maxsize=2)
def _with_template(model: BodyModel, template: bytes) -> BodyModel:
    """The same object for each of a subject's frames, so that posing finds its tensors cached."""
    return replace(model, template=np.frombuffer(template).reshape(-1, 3))


@lru_cache
def _log_gap(subject: str, gap_mm: int) -> None:
    _log.warning("CAPE %s: the posed clothes lie %d mm from v_posed. Is the body model SMPL 1.0?", subject, gap_mm)
