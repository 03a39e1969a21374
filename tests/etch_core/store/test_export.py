import json

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from etch_core.body.model import open_body
from etch_core.datasets.rows import SCHEMA
from etch_core.store.bodies import store_body
from etch_core.store.export import export_dataset
from tests.etch_core.datasets.toy_source import build_dataset, padded_person, ref, rows_of


def test_an_export_has_the_rows_and_the_manifest_but_no_body_model(any_store, tmp_path):
    frames = {ref("ann"): padded_person(), ref("bob"): None, ref("cy"): "cut off"}
    dataset = build_dataset(any_store, frames, bodies=(store_body(any_store, open_body()),))

    export_dataset(any_store, dataset, file := tmp_path / "out/data.parquet", lambda _: None)

    exported = pd.read_parquet(file)
    assert list(exported.columns) == SCHEMA.names
    assert list(exported.subject) == ["ann", "bob"]
    np.testing.assert_array_equal(exported.points[0], rows_of(any_store, dataset)[0].points.ravel())
    [manifest] = pq.read_schema(file).metadata.values()
    assert json.loads(manifest) == dataset.model_dump(mode="json")
    assert open_body().digest in manifest.decode()
    assert list(file.parent.iterdir()) == [file]
