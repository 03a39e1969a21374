import shutil

import fsspec
import numpy as np
import pandas as pd
import pytest

from etch_core.errors import InputError
from etch_core.fitting.batch import FitSettings, fit_scans, plan_batch, write_table
from etch_core.mesh import Mesh
from etch_core.scans.reading import read_scan
from etch_core.scans.writing import ply_bytes
from etch_flows.fit import fit
from etch_flows.resources import Resources
from tests.etch_core.datasets.toy_source import padded_person


@pytest.fixture
def run(store, scheduler):
    def run_fit(scans, out, **settings):
        return fit(str(scans), str(out), FitSettings(**settings), Resources(store=store.url, scheduler=scheduler))

    return run_fit


def test_only_new_and_stale_scans_of_a_bucket_are_fitted(run, s3_url):
    fs, out = fsspec.filesystem("s3", use_listings_cache=False), f"{s3_url}/fits"
    fs.pipe_file(f"{s3_url}/ann/a [1].ply", ply_bytes(padded_person().scan))
    assert run(s3_url, out).computed == 1
    assert run(s3_url, out).computed == 0, "nor are the fits, which lie among the scans, taken for scans"

    fs.pipe_file(f"{s3_url}/b.ply", ply_bytes(padded_person().scan))
    assert run(s3_url, out).computed == 1
    fs.rm_file(f"{out}/b.png")
    assert run(s3_url, out).computed == 1
    assert run(s3_url, out, units="m").computed == 2

    fs.pipe_file(f"{s3_url}/b.ply", b"ply\n")
    with pytest.raises(InputError, match="1 of 1 scans failed"):
        run(s3_url, out, units="m")
    assert not fs.exists(f"{out}/b.ply")
    with fs.open(run(s3_url, out, units="m").table) as file:
        table = pd.read_parquet(file)
    assert list(table.scan) == [f"{s3_url}/ann/a [1].ply", f"{s3_url}/b.ply"]
    assert list(table.status == "failed") == [False, True]
    assert table.output[0] == f"{out}/ann/a [1].ply"


def test_the_flow_writes_what_the_command_does_and_overwrites_nothing_else(run, etch, tmp_path):
    scans, out = tmp_path / "scans", tmp_path / "out"
    scans.mkdir()
    (scans / "a.ply").write_bytes(ply_bytes(padded_person().scan))

    def contents():
        """Not bytes: the last digits depend on how many threads torch has."""
        table = pd.read_parquet(out / "fits.parquet").drop(columns="expected_error_cm").values.tolist()
        notes = {key: str(value) for key, value in np.load(out / "a.npz").items() if key.startswith("scan")}
        return {path.name for path in out.iterdir() if path.is_file()}, table, notes, set(np.load(out / "a.npz"))

    etch("fit", scans, "--out", out)
    by_command, body = contents(), read_scan(out / "a.ply").vertices
    with pytest.raises(InputError, match="not written by this flow"):
        run(scans, out)
    shutil.rmtree(out)
    run(scans, out)
    assert contents() == by_command
    np.testing.assert_allclose(read_scan(out / "a.ply").vertices, body, atol=1e-3)

    run(scans, scans)
    np.testing.assert_array_equal(read_scan(scans / "a.ply").vertices, padded_person().scan.vertices)
    np.testing.assert_allclose(read_scan(scans / "a_ply.ply").vertices, body, atol=1e-3)


@pytest.mark.parametrize("first_is_good", [False, True])
def test_a_scan_saved_under_a_fits_name_is_a_scan(store, tmp_path, first_is_good):
    scans, good = tmp_path / "scans", padded_person().scan
    scans.mkdir()
    np.save(scans / "a.npy", good.vertices if first_is_good else np.zeros((3, 3)))

    def fit_all(units):
        batch, todo, _ = plan_batch(store, str(scans), str(scans), FitSettings(units=units))
        jobs = [(claim, None) for claim in todo]
        return [row.scan.rpartition("/")[2] for row in fit_scans(store, batch, jobs, lambda _: None)]

    fit_all("auto")
    (scans / "a.ply").write_bytes(mine := ply_bytes(Mesh(good.vertices, good.faces[:0])))

    assert {"a.npy", "a.ply"} <= set(fit_all("m"))
    assert (scans / "a.ply").read_bytes() == mine


def test_a_scan_whose_receipt_is_damaged_is_fitted_again_under_its_name(store, tmp_path):
    scans, out = tmp_path / "scans", tmp_path / "out"
    scans.mkdir()
    (scans / "a.ply").write_bytes(ply_bytes(padded_person().scan))

    def fitted():
        batch, todo, found = plan_batch(store, str(scans), str(out), FitSettings())
        rows = fit_scans(store, batch, [(claim, None) for claim in todo], lambda _: None)
        write_table(batch, found)
        return [row.output for row in rows]

    fitted()
    next(out.glob(".etch/*.json")).write_bytes(b"")

    assert [fitted(), fitted()] == [[str(out / "a.ply")], []]


def test_a_fit_that_no_receipt_claims_is_not_a_scan(store, etch, tmp_path):
    (scan := tmp_path / "scans/a.npy").parent.mkdir()
    np.save(scan, padded_person().scan.vertices)
    etch("fit", scan, "--out", tmp_path / "scans/earlier")
    (tmp_path / "scans/earlier/a.ply").write_text("mine")

    _, _, found = plan_batch(store, str(tmp_path / "scans"), str(tmp_path / "out"), FitSettings())

    assert found == {str(scan), str(tmp_path / "scans/earlier/a.ply")}


def test_a_take_is_fitted_again_whole_when_one_of_its_frames_changes(run, etch, tmp_path):
    scans, out = tmp_path / "scans", tmp_path / "out"

    def save(name, arms_down):
        (scans / name).parent.mkdir(parents=True, exist_ok=True)
        (scans / name).write_bytes(ply_bytes(padded_person(arms_down=arms_down).scan))

    save("ann/f9.ply", 0.5)
    save("bob/f9.ply", 0.5)
    assert run(scans, out, sequence=True, units="m").computed == 2
    save("ann/f10.ply", 0.6)
    assert [run(scans, out, sequence=True, units="m").computed for _ in range(2)] == [2, 0]

    np.testing.assert_array_equal(np.load(out / "ann/f9.npz")["betas"], np.load(out / "ann/f10.npz")["betas"])
    assert "ann.smpl: 2 frames" in etch("convert", out, "--format", "smpl")
