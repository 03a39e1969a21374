import json
from dataclasses import replace
from functools import cache

import fsspec
import numpy as np
import pandas as pd
import pytest
import trimesh
from smplcodec import SMPLCodec, SMPLGender, SMPLVersion

from benchmarks.second_body_model import second_body
from etch_core.body.model import BodyParameters, open_body
from etch_core.body.posing import pose_body
from etch_core.datasets.tree import Tree
from etch_core.errors import InputError
from etch_core.exports.converting import convert_fits
from etch_core.exports.takes import read_takes
from etch_core.fitting.naming import scans_in
from etch_core.mesh import Mesh, lengths
from etch_core.scans.writing import ply_bytes
from tests.etch_core.exports.fit_folders import moving, write_fits
from tests.etch_core.exports.gltf_player import play

FITTED = [1, 2, 4, 6]


@cache
def model_of(model_type):
    return open_body() if model_type == "open" else second_body(model_type, "female")


def walk(folder, model, scale=1.0, shift=0.0):
    """Seven slots from f6 to f12: the first and f9 failed, and f11 was dropped."""
    bodies = {f"f{6 + slot}": moving(model, slot, shift=shift) for slot in FITTED} | {"f6": None, "f9": None}
    return write_fits(folder, model, dict(sorted(bodies.items())), scale)


def true_meshes(model, shift=0.0):
    return np.array([pose_body(model, moving(model, slot, shift=shift)).mesh.vertices for slot in range(7)])


def frame_list(path):
    return json.loads(path.with_name(f"{path.name}.frames.json").read_text())


@pytest.mark.parametrize(("model_type", "shift"), [("open", 0.0), ("open", 5e6), ("smpl", 0.0)])
def test_a_glb_plays_the_saved_meshes_in_metres_and_failed_frames_keep_their_slots(etch, tmp_path, model_type, shift):
    model, file = model_of(model_type), tmp_path / "exports/walk.glb"

    printed = etch("convert", walk(tmp_path, model, 1000.0, shift), "--format", "glb", "--fps", "25")

    gltf, times, played = play(file)
    errors_m = lengths(played + frame_list(file)["origin_m"] - true_meshes(model, shift))
    np.testing.assert_allclose(times, np.arange(7) / 25, rtol=1e-6)
    assert errors_m[FITTED].max() < 0.0011
    assert errors_m[[3, 5]].mean() < 0.015, "a slot without a fit lies between its neighbours"
    np.testing.assert_allclose(played[0], played[1], atol=1e-6)
    assert frame_list(file)["failed"] == [0, 3, 5]
    assert "Frame 3: /scans/walk/f9.ply is cut off." in printed
    assert len(gltf.skins) == (model_type == "open"), "a licensed model's skin is not handed on"
    np.testing.assert_array_equal(trimesh.load(file, process=False).to_geometry().faces, model.faces)


@pytest.mark.parametrize("model_type", ["smpl", "smplh", "smplx"])
@pytest.mark.parametrize(("format", "name"), [("smpl", "walk.smpl"), ("amass", "walk.npz")])
def test_parameters_load_in_smplcodec_and_give_the_saved_meshes(etch, tmp_path, model_type, format, name):
    model, file = model_of(model_type), tmp_path / "exports" / name

    etch("convert", walk(tmp_path, model, scale=100.0), "--format", format, "--fps", "60")

    take = SMPLCodec.from_file(file) if format == "smpl" else SMPLCodec.from_amass_npz(file)
    assert (take.smpl_version, take.gender) == (SMPLVersion.from_string(model_type), SMPLGender.FEMALE)
    assert (take.frame_count, take.frame_rate) == (7, 60)
    for slot, truth in list(enumerate(true_meshes(model)))[1:]:
        replayed = pose_body(
            model, BodyParameters(take.shape_parameters, take.full_pose[slot], take.body_translation[slot])
        )
        assert lengths(replayed.mesh.vertices - truth).max() < 1e-4
    assert file.stat().st_size < 20_000, "no array of the model fits in this"


def test_the_open_bodys_shape_is_never_given_as_smpls(etch, tmp_path):
    for format in ("smpl", "amass"):
        assert "pose only" in etch("convert", walk(tmp_path, open_body()), "--format", format)

    take, amass = SMPLCodec.from_file(tmp_path / "exports/walk.smpl"), np.load(tmp_path / "exports/walk.npz")
    assert (take.smpl_version, take.shape_parameters) == (SMPLVersion.SMPLH, None)
    np.testing.assert_allclose(take.full_pose[1], moving(open_body(), 1).pose, atol=1e-6)
    assert amass["poses"].shape == (7, 156)
    assert not amass["betas"].any()
    np.testing.assert_array_equal(amass["open_body_betas"], moving(open_body(), 1).betas)
    assert np.flatnonzero(amass["fitted"]).tolist() == FITTED


def test_single_fits_of_one_person_are_a_take_and_those_of_several_people_are_not(etch, tmp_path):
    model = open_body()
    shapes = {"ann/f1": 0.2, "ann/f2": 0.5, "ann/f3": 0.3, "crowd/p1": -1.5, "crowd/p2": 1.5, "x": 0.1, "y": 0.2}
    bodies = {stem: moving(model, 1, (beta, 0, 0)) for stem, beta in shapes.items()}

    etch("convert", write_fits(tmp_path, model, bodies | {"z": None}), "--format", "glb")

    files = {path.relative_to(tmp_path / "exports").as_posix(): path for path in tmp_path.rglob("*.glb")}
    assert set(files) == {"ann.glb", "crowd/p1.glb", "crowd/p2.glb", "x.glb", "y.glb"}
    for played, stem in zip(
        [*play(files["ann.glb"])[2], *play(files["x.glb"])[2]], [*list(shapes)[:3], "x"], strict=True
    ):
        assert lengths(played - pose_body(model, bodies[stem]).mesh.vertices).max() < 0.0011


def slots_of_takes(folder, shapes, moments=range(10)):
    bodies = {f"{frame:03}": moving(open_body(), moments[frame], betas) for frame, betas in enumerate(shapes)}
    takes = read_takes(Tree(str(write_fits(folder, open_body(), bodies))))
    return sorted([row and int(row.scan[-7:-4]) for row in take.rows] for take in takes)


def test_numbered_scans_are_cut_where_the_person_changes_but_not_at_one_odd_fit(tmp_path):
    ann, bo, noise = np.array([0.8, -0.5, 0.3]), np.array([-3, 2, -2]), np.random.default_rng(0).normal(0, 0.1, (10, 3))

    shapes = noise + np.array([ann, ann, ann, bo, ann, ann, ann, bo, bo, bo])

    assert slots_of_takes(tmp_path, shapes) == [list(range(7)), [7, 8, 9]]


def test_a_frame_left_over_from_an_earlier_fit_is_not_part_of_the_take(tmp_path):
    assert slots_of_takes(tmp_path, [(1, 0, 0), (1, 0, 0), (1.1, 0, 0), (1, 0, 0)]) == [[0, 1, None, 3], [2]]


def test_a_scan_that_is_there_twice_does_not_break_up_its_take(tmp_path):
    shapes = [(1, 0, 0), (1.1, 0, 0), (1.1, 0, 0), (0.9, 0, 0)]

    assert slots_of_takes(tmp_path, shapes, moments=(0, 1, 1, 2)) == [[0, 1, 2, 3]]


def test_another_takes_export_is_not_replaced(tmp_path):
    bodies = {f"f{frame}": moving(open_body(), frame) for frame in range(2)}
    ann, bo = (write_fits(tmp_path / name, open_body(), bodies, scans=f"/{name}/walk") for name in ("ann", "bo"))
    list(convert_fits(str(ann), "amass", out=str(tmp_path / "out")))

    with pytest.raises(InputError, match="holds another take"):
        list(convert_fits(str(bo), "amass", out=str(tmp_path / "out")))


def test_the_field_leads_from_the_scan_to_the_skin_in_the_scans_units(etch, tmp_path):
    model, scans = open_body(), tmp_path / "walk"
    fit = replace(moving(model, 0), pose=model.relaxed_pose())
    body = pose_body(model, fit).mesh
    scans.mkdir()
    (scans / "f2.ply").write_bytes(ply_bytes(Mesh(1000 * (body.vertices + 0.005 * body.vertex_normals()), body.faces)))
    write_fits(tmp_path / "fits", model, {"f1": None, "f2": fit}, 1000.0, scans)

    etch("convert", tmp_path / "fits", "--format", "tightness")

    table = pd.read_parquet(tmp_path / "fits/exports/walk.parquet")
    assert table.status.tolist() == ["failed", "ok"]
    assert table.points[0] is None
    points, tightness = table.points[1].reshape(-1, 3), table.tightness[1].reshape(-1, 3)
    assert np.median(lengths(tightness)) == pytest.approx(5, abs=0.5)
    outward = body.vertex_normals()[table.nearest_vertex[1]]
    assert np.median((tightness * outward).sum(axis=1)) == pytest.approx(-5, abs=0.5)
    assert np.median(lengths(points + tightness - 1000 * body.vertices[table.nearest_vertex[1]])) < 12
    assert len(set(table.label[1])) > 80

    (tmp_path / "other.npz").write_bytes(model_of("smpl").to_npz())
    etch("convert", tmp_path / "fits", "--format", "tightness", "--body-model", tmp_path / "other.npz")
    assert (pd.read_parquet(tmp_path / "fits/exports/walk.parquet").label[1] == table.label[1]).all()

    (scans / "f2.ply").write_bytes(b"")
    assert "changed since" in etch("convert", tmp_path / "fits", "--format", "tightness", fails=True)


def test_an_export_replaces_only_itself_and_is_never_a_scan(etch, tmp_path):
    for _ in range(2):
        etch("convert", walk(tmp_path, open_body()), "--format", "amass")
    assert scans_in(Tree(str(tmp_path))) == {}

    (tmp_path / "exports/walk.npz").write_text("mine")
    assert "Move it" in etch("convert", tmp_path, "--format", "amass", fails=True)
    assert (tmp_path / "exports/walk.npz").read_text() == "mine"


@pytest.mark.parametrize(
    ("damaged", "content", "options", "cause"),
    [
        ("fits.parquet", None, (), "no fits.parquet"),
        ("f7.npz", None, (), "are not in"),
        ("f7.npz", b"PK\x03\x04", (), "f7.npz is damaged"),
        ("f8.ply", b"ply", (), "f8.ply has been changed"),
        ("other", b"", ("--fps", "nan"), "--fps"),
    ],
)
def test_bad_input_is_named(etch, tmp_path, damaged, content, options, cause):
    file = walk(tmp_path, open_body()) / damaged
    file.unlink() if content is None else file.write_bytes(content)

    assert cause in etch("convert", tmp_path, "--format", "glb", *options, fails=True)


def test_fits_in_a_bucket_are_converted_there(tmp_path, s3_url):
    fs = fsspec.filesystem("s3", use_listings_cache=False)
    fs.put(f"{walk(tmp_path, open_body())}/", s3_url, recursive=True)

    (remote,), (local,) = (convert_fits(str(fits), "glb") for fits in (s3_url, tmp_path))

    assert fs.cat_file(remote.file) == (tmp_path / local.file).read_bytes()
