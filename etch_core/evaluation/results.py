"""The result of one frame, whoever fitted it, as a row of a file in `fits/`."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from jaxtyping import Float

from etch_core.body.model import BodyParameters
from etch_core.datasets.rows import SCHEMA as ROW_SCHEMA
from etch_core.datasets.rows import Row
from etch_core.datasets.traits import frame_traits
from etch_core.evaluation.frame_steps import Cells
from etch_core.evaluation.metrics import METRIC_TITLES, PART_TITLES, FittedBody, body_errors
from etch_core.evaluation.runs import frame_key
from etch_core.mesh import Mesh
from etch_core.store.bodies import load_body, load_faces
from etch_core.store.damage import naming_damage
from etch_core.store.files import Store
from etch_core.store.records import Protocol, StoredFile, Traits
from etch_core.store.tables import read_frame, to_parquet

_COPIED = ("frame_id", "split", "subject", "sequence", "frame_index", "fps", "outfit", "gender", "tags")
METRICS_SCHEMA = pa.schema(
    {name: ROW_SCHEMA.field(name).type for name in _COPIED}
    | {"frame_key": pa.int64(), "status": pa.string(), "message": pa.string()}
    | {name: pa.float64() for name in (*METRIC_TITLES, *PART_TITLES, *Traits.model_fields)}
    | {name: pa.string() for name in ("shard", "fit_file", "body_model")}
    | {name: pa.list_(pa.float64()) for name in ("betas", "pose", "transl")}
)
# For looking at a frame. They are relative to its `origin`, and stay out of the metrics file.
_GEOMETRY = dict.fromkeys(("markers", "tightness", "vertices"), pa.float32()) | {"faces": pa.int32()}
FITS_SCHEMA = pa.schema([*METRICS_SCHEMA, *((name, pa.list_(kind)) for name, kind in _GEOMETRY.items())])


@dataclass(frozen=True, eq=False)
class StoredFit:
    """Relative to the frame's `origin`. Each is None where the method gave none."""

    mesh: Mesh | None
    joints: Float[np.ndarray, "joints 3"] | None
    markers: Float[np.ndarray, "markers 3"] | None
    tightness: Float[np.ndarray, "points 3"] | None
    """For the first of the frame's points."""


def store_fits(store: Store, path: str, shard: StoredFile, results: Iterable[tuple[Row, Cells]]) -> None:
    rows = [_frame_cells(store, row) | {"shard": shard.path, "fit_file": path} | cells for row, cells in results]
    store.create(path, to_parquet(pa.Table.from_pylist(rows, FITS_SCHEMA)))


def _frame_cells(store: Store, row: Row) -> Cells:
    """What holds for a frame however its fit turns out."""
    traits = dict(frame_traits(row.truth, load_faces(store, row.truth.faces_hash))) if row.truth else {}
    return {name: getattr(row, name) for name in _COPIED} | traits | {"frame_key": frame_key(row)}


def body_cells(store: Store, row: Row, body: FittedBody) -> Cells:
    """The body is relative to the frame's `origin`."""
    cells: Cells = {"status": "scored" if row.truth else "fitted"}
    if row.truth:
        cells |= body_errors(body, row.truth, load_faces(store, row.truth.faces_hash))
    if body.model and (fitted := body.parameters):
        pose, transl = fitted.pose.ravel(), fitted.transl + row.origin
        return cells | {"body_model": body.model.digest, "betas": fitted.betas, "pose": pose, "transl": transl}
    vertices, faces = body.mesh.vertices.astype(np.float32).ravel(), body.mesh.faces.astype(np.int32).ravel()
    return cells | {"vertices": vertices, "faces": None if cells.get("v2v_cm") is not None else faces}


def read_fit(store: Store, protocol: Protocol, row: Row, fit_file: str) -> StoredFit:
    with naming_damage(store, fit_file):
        [cells] = read_frame(store, fit_file, row.frame_id).to_pylist()
    markers, tightness, vertices, faces = (
        None if cells[name] is None else np.reshape(cells[name], (-1, 3)) for name in _GEOMETRY
    )
    if stored := next((body for body in protocol.bodies if body.digest == cells["body_model"]), None):
        pose, transl = np.reshape(cells["pose"], (-1, 3)), cells["transl"] - row.origin
        body = FittedBody.posed(load_body(store, stored), BodyParameters(np.array(cells["betas"]), pose, transl))
        return StoredFit(body.mesh, body.joints, markers, tightness)
    if faces is None and row.truth:
        faces = load_faces(store, row.truth.faces_hash)
    return StoredFit(None if vertices is None or faces is None else Mesh(vertices, faces), None, markers, tightness)
