"""The field from a take's scans to their fitted bodies, as Parquet with a row for each time slot."""

import io
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from etch_core.body.model import BodyModel
from etch_core.datasets.rows import DEFAULT_POINTS
from etch_core.datasets.tree import Tree
from etch_core.errors import InputError
from etch_core.exports.saved import SavedFit
from etch_core.exports.takes import SavedTake
from etch_core.fitting.scan import field_to_body
from etch_core.mesh import Mesh
from etch_core.scans.clutter import sort_scan
from etch_core.scans.reading import SCAN_SUFFIXES

_SCHEMA = pa.schema(
    {
        "frame_index": pa.int64(),
        "fps": pa.float64(),
        "scan": pa.string(),
        "status": pa.string(),
        "points": pa.list_(pa.float64()),
        "tightness": pa.list_(pa.float32()),
        "label": pa.list_(pa.uint8()),
        "confidence": pa.list_(pa.float32()),
        "nearest_vertex": pa.list_(pa.int32()),
    }
)


def tightness_bytes(take: SavedTake, fps: float, model: BodyModel) -> bytes:
    """Reads the scans again, since a fit does not keep their points."""
    if (first := take.fits[0]).body_model_hash != model.digest:
        raise InputError(
            f"{first.row.output} was fitted with another body model ({first.gender} {first.model_type}), whose markers "
            "give the labels. Name it with --body-model."
        )
    stamps_in = cache(lambda folder: Tree(folder).files("", SCAN_SUFFIXES))
    file, fits = io.BytesIO(), dict(zip(take.slots, take.fits, strict=True))
    with pq.ParquetWriter(file, _SCHEMA) as writer:
        for slot, row in enumerate(take.rows):
            cells: dict[str, object] = {
                "frame_index": slot,
                "fps": fps,
                "scan": row and row.scan,
                "status": row.status if row else "missing",
            }
            if fit := fits.get(slot):
                folder, _, name = fit.row.scan.rpartition("/")
                if stamps_in(folder).get(name) != fit.scan_stamp:
                    raise InputError(
                        f"{fit.row.scan} has gone or changed since its fit. The field needs it: fit again."
                    )
                cells |= _field(Tree(folder).scan(name), fit, model)
            writer.write_table(pa.Table.from_pylist([cells], _SCHEMA))
    return file.getvalue()


def _field(scan: Mesh, fit: SavedFit, model: BodyModel) -> dict[str, np.ndarray]:
    """In the scan's own frame and units."""
    body = fit.mesh()
    points = sort_scan(scan, DEFAULT_POINTS).around(body.vertices).person
    field = field_to_body(points, body, model, fit.scale)
    return {
        "points": points.ravel(),
        "tightness": field.tightness.ravel(),
        "label": field.label,
        "confidence": field.confidence,
        "nearest_vertex": field.nearest_vertex,
    }
