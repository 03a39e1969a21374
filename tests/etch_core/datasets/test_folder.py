import shutil

import numpy as np
import pytest

from etch_core.body.model import open_body
from etch_core.datasets.dry_run import try_subjects
from etch_core.datasets.selection import EVERY_FRAME
from etch_core.datasets.settings import DatasetSettings
from etch_core.datasets.survey import survey_source
from etch_core.errors import InputError
from etch_core.mesh import Mesh
from etch_core.scans.writing import ply_bytes
from tests.etch_core.body.mock_models import smpl_like_body, write_files
from tests.etch_core.datasets.mock_trees import write_folder
from tests.etch_core.datasets.source_checks import assert_reads_back, changed_frames, fingerprints, probed, source_of

ONE_FRAME = {("a", "walk"): [1]}
NAME = "a/walk/frame_0001"
UNITS_PER_METRE = {"m": 1, "cm": 100, "mm": 1000, "in": 1 / 0.0254}


def folder_source(root, **options):
    bodies = str(root / "bodies") if (root / "bodies").exists() else None
    return source_of("folder", str(root / "scans"), bodies=bodies, **options)


def rewrite_parameters(root, **changes):
    path = root / f"bodies/{NAME}.npz"
    np.savez(path, **{key: value for key, value in (dict(np.load(path)) | changes).items() if value is not None})


@pytest.mark.parametrize("truth", [("ply",), ("npz",), ("ply", "npz")])
@pytest.mark.parametrize("own_model", [False, True])
def test_the_truth_is_a_mesh_or_parameters(tmp_path, smpl, truth, own_model):
    written = write_folder(tmp_path, ONE_FRAME, truth, smpl_like_body("female") if own_model else None, 100)
    (tmp_path / "takes.csv").write_text("subject,gender\na,female\n")
    source = folder_source(
        tmp_path, units="cm", table=str(tmp_path / "takes.csv"), body_model=smpl if own_model else None
    )

    listed = assert_reads_back(source, written, 1e-5 if "npz" in truth else 1e-3)

    assert (source.load(listed[NAME]).body.parameters is not None) == ("npz" in truth)


def test_parameters_give_the_gender_that_no_table_does(tmp_path, smpl):
    written = write_folder(tmp_path, ONE_FRAME, ("npz",), smpl_like_body("male"))

    assert assert_reads_back(folder_source(tmp_path, body_model=smpl), written)[NAME].gender == "male"


def test_a_frame_without_a_body_has_no_truth_until_one_is_added(tmp_path):
    write_folder(tmp_path, {("a", "walk"): [1, 2]})
    body = (tmp_path / f"bodies/{NAME}.ply").rename(tmp_path / "kept.ply")
    source = folder_source(tmp_path)
    before = fingerprints(source)
    assert [source.load(frame).body is None for frame in source.list_frames().frames] == [True, False]

    body.rename(tmp_path / "bodies/frame_0001.PLY")

    assert changed_frames(source, before) == {NAME}
    assert source.load(source.list_frames().frames[0]).body


def test_a_body_that_a_worker_would_not_find_is_refused(tmp_path):
    write_folder(tmp_path, ONE_FRAME)
    (tmp_path / f"bodies/{NAME}.ply").rename(tmp_path / f"bodies/{NAME}.Ply")

    with pytest.raises(InputError, match="mixed case"):
        folder_source(tmp_path).list_frames()


def test_a_body_that_could_belong_to_two_scans_is_refused(tmp_path):
    write_folder(tmp_path, {("a", "walk"): [1], ("a", "run"): [1]})
    (tmp_path / f"bodies/{NAME}.ply").rename(tmp_path / "bodies/frame_0001.ply")

    with pytest.raises(InputError, match="fits 2 scans"):
        folder_source(tmp_path).list_frames()


def test_bodies_inside_the_source_are_not_scans(tmp_path):
    written = write_folder(tmp_path, ONE_FRAME)
    bodies = (tmp_path / "bodies").rename(tmp_path / "scans/bodies")

    assert_reads_back(source_of("folder", str(tmp_path / "scans"), bodies=str(bodies)), written, 1e-3)


@pytest.mark.parametrize("truth", [(), ("ply",), ("npz",)])
@pytest.mark.parametrize("written_in", UNITS_PER_METRE)
def test_no_mistake_of_unit_gets_past_the_listing(tmp_path, truth, written_in):
    write_folder(tmp_path, ONE_FRAME, truth, units_per_metre=UNITS_PER_METRE[written_in])

    assert probed(folder_source(tmp_path, units=written_in))
    for wrong in set(UNITS_PER_METRE) - {written_in}:
        with pytest.raises(InputError, match="--units"):
            probed(folder_source(tmp_path, units=wrong))


def test_one_scan_in_another_unit_spoils_only_its_frame(tmp_path):
    write_folder(tmp_path, ONE_FRAME, (), units_per_metre=1000)
    write_folder(tmp_path, {("a", "walk"): [2]}, ())
    source = folder_source(tmp_path)
    bad, good = probed(source)

    assert source.load(good).scan.has_faces
    with pytest.raises(InputError, match="--units mm"):
        source.load(bad)


def test_the_scale_of_saved_parameters_leads_to_the_scans_unit(tmp_path):
    written = write_folder(tmp_path, ONE_FRAME, ("npz",), units_per_metre=1000)
    rewrite_parameters(tmp_path, scale=1000.0)

    assert_reads_back(folder_source(tmp_path, units="mm"), written)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": None}, "Give the model that they are for"),
        ({"body_model_hash": "0123"}, "made with another open model"),
        ({"scale": 0.5}, "0.5 times life size"),
        ({"left_hand_pose": np.zeros(12)}, "'left_hand_pose' has 12 values, not 45"),
        ({"betas": None}, "lacks 'betas'"),
    ],
)
def test_parameters_that_would_give_another_body_are_refused(tmp_path, changes, message):
    write_folder(tmp_path, ONE_FRAME, ("npz",))
    rewrite_parameters(tmp_path, **changes)
    source = folder_source(tmp_path)

    with pytest.raises(InputError, match=message):
        source.load(source.list_frames().frames[0])


def test_a_mesh_with_its_vertices_reordered_is_refused(tmp_path):
    body = write_folder(tmp_path, ONE_FRAME)[NAME].body.mesh
    reordered = Mesh(body.vertices[::-1], len(body.vertices) - 1 - body.faces)
    write_files(tmp_path, {f"bodies/{NAME}.ply": ply_bytes(reordered)})

    with pytest.raises(InputError, match=f"{len(open_body().template)} vertices.*keep the order"):
        probed(folder_source(tmp_path))


def test_the_default_split_is_by_subject_and_stays_as_data_grows(tmp_path):
    def splits_after_adding(subjects):
        write_files(tmp_path / "scans", {f"s{n}/{take}/1.ply": b"" for n in subjects for take in ("walk", "run")})
        return {(frame.subject, frame.split) for frame in folder_source(tmp_path).list_frames().frames}

    few, many = splits_after_adding(range(1, 4)), splits_after_adding(range(4, 300))

    assert few == {("s1", "val"), ("s2", "val"), ("s3", "train")}
    assert few < many
    assert len(many) == 299
    assert 0.65 < sum(split == "train" for _, split in many) / len(many) < 0.85


def test_names_come_from_the_folders_at_any_depth(tmp_path):
    paths = ["lone.obj", "a/pose_7.XYZ", "a/day 1/walk/take2_0031.ply", "a/._pose_7.ply", "a/.old/1.ply", "a/notes.txt"]
    write_files(tmp_path / "scans", dict.fromkeys(paths, b""))

    frames = folder_source(tmp_path).list_frames().frames

    assert {(frame.subject, frame.sequence, frame.frame_index) for frame in frames} == {
        ("scans", "scans", 0),
        ("a", "a", 7),
        ("a", "day 1/walk", 31),
    }


def test_the_table_describes_subjects_and_takes_and_names_what_is_missing(tmp_path):
    write_files(tmp_path / "scans", {f"{take}/1.ply": b"" for take in ("007/walk", "007/run", "b/walk")})
    (tmp_path / "takes.csv").write_text(
        "subject,sequence,gender,split,tags\n7,,f,train,tall\n7,run,,dev,fast\nz,x,,val,\n"
    )

    listing = folder_source(tmp_path, table=str(tmp_path / "takes.csv")).list_frames()

    assert [(frame.frame_id, frame.gender, frame.split, frame.tags) for frame in listing.frames] == [
        ("007/run/1", "female", "dev", ("tall", "fast")),
        ("007/walk/1", "female", "train", ("tall",)),
        ("b/walk/1", "neutral", "val", ()),
    ]
    assert listing.missing == ["z/x (val)"]


def test_an_emptied_folder_of_bodies_is_an_error_and_not_a_dataset_without_truth(tmp_path):
    write_folder(tmp_path, ONE_FRAME)
    shutil.rmtree(tmp_path / "bodies/a")

    with pytest.raises(InputError, match="mounted"):
        folder_source(tmp_path).list_frames()


def test_a_floor_is_allowed_where_a_true_body_settles_the_unit(tmp_path):
    scan = write_folder(tmp_path, ONE_FRAME, ("npz",))[NAME].scan
    floor = scan.vertices.min(axis=0) + np.array([[-2, 0, -2], [3, 0, -2], [0, 0, 3]])
    faces = np.vstack([scan.faces, len(scan.vertices) + np.arange(3)])
    write_files(tmp_path, {f"scans/{NAME}.ply": ply_bytes(Mesh(np.vstack([scan.vertices, floor]), faces))})

    assert probed(folder_source(tmp_path))
    with pytest.raises(InputError, match="crop it to the person"):
        probed(source_of("folder", str(tmp_path / "scans")))


def test_a_single_gendered_model_gives_its_gender(tmp_path):
    write_folder(tmp_path, ONE_FRAME, ("ply",), smpl_like_body("male"))
    (tmp_path / "SMPL_MALE.npz").write_bytes(smpl_like_body("male").to_npz())

    (frame,) = folder_source(tmp_path, body_model=str(tmp_path / "SMPL_MALE.npz")).list_frames().frames

    assert frame.gender == "male"


def test_the_open_body_is_recorded_and_a_path_has_one_spelling(tmp_path):
    write_folder(tmp_path, ONE_FRAME)
    settings = DatasetSettings(kind="folder", source=f"{tmp_path}/bodies/../scans", bodies=f"{tmp_path}/bodies")

    survey = survey_source(None, "own", settings, EVERY_FRAME)

    assert survey.record.url == f"{tmp_path}/scans"
    assert [body.digest for body in survey.recipe.bodies] == [open_body().digest]


def test_a_survey_opens_no_scan_since_one_may_kill_its_process(tmp_path, monkeypatch):
    write_folder(tmp_path, ONE_FRAME)
    monkeypatch.setattr("etch_core.datasets.tree.Tree.scan", lambda *_: pytest.fail("opened"))
    settings = DatasetSettings(kind="folder", source=f"{tmp_path}/scans", bodies=f"{tmp_path}/bodies")

    assert len(survey_source(None, "own", settings, EVERY_FRAME).frames) == 1


def test_a_dry_run_tries_a_frame_that_has_a_true_body(tmp_path):
    write_folder(tmp_path, {("a", "walk"): [1, 2]})
    (tmp_path / f"bodies/{NAME}.ply").unlink()
    source = folder_source(tmp_path)

    (trial,) = try_subjects(source, source.list_frames().frames, 500)

    assert trial.frame.frame_index == 2
    assert trial.picture
