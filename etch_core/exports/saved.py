"""One fit, read back from the folder that it was written to."""

import hashlib
import io
from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import cast

import numpy as np
from jaxtyping import Float

from etch_core.body.model import BodyParameters, Gender, ModelType
from etch_core.datasets.tree import Tree
from etch_core.errors import InputError
from etch_core.fitting.outputs import FitRow
from etch_core.mesh import Mesh
from etch_core.scans.npy import Npz
from etch_core.scans.reading import MALFORMED, parse_scan


@dataclass(frozen=True, eq=False)
class SavedFit:
    row: FitRow
    folder: Tree
    stem: str
    scan_stamp: str
    checksums: str
    parameters: BodyParameters
    pelvis: Float[np.ndarray, "3"]
    """In the scan's units."""
    scale: float
    gender: Gender
    model_type: ModelType
    body_model_hash: str

    def mesh(self) -> Mesh:
        data, name = self.folder.read(f"{self.stem}.ply"), self.folder.locate(f"{self.stem}.ply")
        if hashlib.sha256(data).hexdigest() not in self.checksums:
            raise InputError(f"{name} has been changed since it was fitted. Fit {self.row.scan} again.")
        return parse_scan(data, name)


def read_fit(folder: Tree, row: FitRow, present: Set[str]) -> SavedFit:
    # The table names where the fit was written, and the folder may have been moved since.
    parts = str(row.output).removesuffix(".ply").split("/")
    for stem in ("/".join(parts[first:]) for first in range(len(parts))):
        if f"{stem}.npz" in present:
            try:
                archive = Npz(io.BytesIO(folder.read(f"{stem}.npz")))
                if str(archive.read("scan")) == row.scan:
                    return _saved_fit(row, folder, stem, {key: archive.read(key) for key in archive.members})
            except MALFORMED as error:
                raise InputError(f"{folder.locate(stem)}.npz is damaged: {error}. Fit {row.scan} again.") from error
    raise InputError(f"The parameters of {row.output} are not in {folder.url}. Fit {row.scan} again.")


def _saved_fit(row: FitRow, folder: Tree, stem: str, saved: Mapping[str, np.ndarray]) -> SavedFit:
    model_type = cast(ModelType, str(saved["model_type"]))
    jaw_and_eyes = np.zeros(9 if model_type == "smplx" else 0)
    hands = [saved[key] for key in ("left_hand_pose", "right_hand_pose") if key in saved]
    pose = np.concatenate([saved["global_orient"], saved["body_pose"], jaw_and_eyes, *hands]).reshape(-1, 3)
    return SavedFit(
        row=row,
        folder=folder,
        stem=stem,
        scan_stamp=str(saved["scan_stamp"]),
        checksums=str(saved["checksums"]),
        parameters=BodyParameters(saved["betas"], pose, saved["transl"]),
        pelvis=saved["joints"][0],
        scale=float(saved["scale"]),
        gender=cast(Gender, str(saved["gender"])),
        model_type=model_type,
        body_model_hash=str(saved["body_model_hash"]),
    )
