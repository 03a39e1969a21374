"""One frame of a run, with its geometry."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from etch_core.body.model import open_body
from etch_core.datasets.rows import Row, to_rows
from etch_core.errors import InputError
from etch_core.evaluation.results import StoredFit, read_fit
from etch_core.evaluation.runs import Run
from etch_core.mesh import Mesh
from etch_core.reports.picture import picture_png
from etch_core.store.bodies import load_faces
from etch_core.store.damage import naming_damage
from etch_core.store.files import Store
from etch_core.store.tables import read_frame


@dataclass(frozen=True, eq=False)
class FrameView:
    row: Row
    fit: StoredFit
    true_mesh: Mesh | None

    @classmethod
    def read(cls, store: Store, run: Run, number: int) -> "FrameView":
        cells = run.frames.iloc[number]
        with naming_damage(store, cells["shard"]):
            [row] = to_rows(read_frame(store, cells["shard"], cells["frame_id"]))
            true_mesh = Mesh(row.truth.body_vertices, load_faces(store, row.truth.faces_hash)) if row.truth else None
        return cls(row, read_fit(store, run.evaluation.protocol, row, cells["fit_file"]), true_mesh)

    @property
    def joints(self) -> Float[np.ndarray, "joints 3"]:
        """They say which way is up. With no body at all, that is +Y."""
        if self.row.truth:
            return self.row.truth.joints
        return open_body().joint_regressor @ open_body().template if self.fit.joints is None else self.fit.joints

    def picture(self) -> bytes:
        if self.fit.mesh is None:
            raise InputError(f"{self.row.frame_id} has no fitted body to picture.")
        scan = Mesh(self.row.points.astype(np.float64), np.empty((0, 3), np.int64))
        return picture_png(scan, Mesh(self.fit.mesh.vertices.astype(np.float64), self.fit.mesh.faces), self.joints)
