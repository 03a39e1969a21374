import shutil
from dataclasses import replace

import numpy as np
import pytest

from etch_core.errors import InputError
from tests.etch_core.body.mock_models import smpl_like_body, write_files
from tests.etch_core.datasets.mock_trees import write_cape
from tests.etch_core.datasets.source_checks import assert_reads_back, changed_frames, fingerprints, probed, source_of

ONE_FRAME = {("00032", "shortlong_hips"): [1]}


@pytest.mark.parametrize("pointed_at", ["", "cape_release"])
@pytest.mark.parametrize("layout", ["sequences", "beside", "zips"])
def test_in_every_layout_the_truth_is_the_minimal_body_posed(tmp_path, smpl, layout, pointed_at):
    written = write_cape(tmp_path, layout=layout)
    source = source_of("cape", str(tmp_path / pointed_at), body_model=smpl, all_frames=True)

    listed = assert_reads_back(source, written)

    assert {(frame.subject, frame.sequence, frame.outfit, frame.split, frame.gender) for frame in listed.values()} == {
        ("00032", "shortlong_hips", "shortlong", "train", "male"),
        ("00032", "longshort_ATUsquat", "longshort", "dev", "male"),
        ("00159", "shortlong_tilt", "shortlong", "val", "female"),
    }
    assert source.load(listed["00032_shortlong_hips_000001"]).body.parameters is None


def test_nothing_needs_unpacking(tmp_path, smpl):
    written = write_cape(tmp_path, ONE_FRAME, "zips", with_betas=True)
    for folder in ("cape_release", "minimal_body_params"):
        shutil.make_archive(tmp_path / folder, "zip", tmp_path, folder)
        shutil.rmtree(tmp_path / folder)
    source = source_of("cape", str(tmp_path), body_model=smpl)

    ((name, frame),) = assert_reads_back(source, written).items()

    np.testing.assert_array_equal(source.load(frame).body.parameters.betas, written[name].body.parameters.betas)


def test_strides_count_positions_and_a_bad_frame_is_not_replaced(tmp_path, smpl):
    write_cape(tmp_path, {("00032", "shortlong_hips"): [3], ("00159", "shortlong_tilt"): [3]}, "beside")
    for take in ("00032/shortlong_hips/shortlong_hips", "00159/shortlong_tilt/shortlong_tilt"):
        write_files(tmp_path, {f"{take}.{number:06}.npz": b"" for number in range(10, 30)})
        write_files(tmp_path, {f"{take}.000004.npz5JRYHz-numpy.npy": b""})
    source = source_of("cape", str(tmp_path), body_model=smpl)

    frames = source.list_frames().frames

    assert [frame.frame_index for frame in frames] == [3, 14, 19, 24, 29, 3, 29]
    with pytest.raises(InputError, match=r"000014\.npz is damaged"):
        source.load(frames[1])


def test_a_half_unpacked_zip_gives_each_frame_once(tmp_path, smpl):
    written = write_cape(tmp_path, {("00032", "shortlong_hips"): [1, 2]}, "zips")
    shutil.unpack_archive(tmp_path / "00032.zip", tmp_path / "cape_release/sequences")
    next(tmp_path.rglob("*000001.npz")).unlink()
    source = source_of("cape", str(tmp_path), body_model=smpl, all_frames=True)

    assert_reads_back(source, written)
    assert len(source.list_frames().frames) == 2


def test_absent_subjects_and_sequences_are_named(tmp_path, smpl):
    write_cape(tmp_path, {("00159", "shortlong_tilt"): [1], ("00159", "shortlong_hips"): [1]}, "beside")
    shutil.rmtree(tmp_path / "00159/shortlong_hips")

    missing = source_of("cape", str(tmp_path), body_model=smpl).list_frames().missing

    assert missing[:4] == ["00122 (val)", "00159/shortlong_hips (val)", "00215 (val)", "00032 (train)"]


def test_a_new_minimal_body_changes_only_that_subjects_frames(tmp_path, smpl):
    write_cape(tmp_path, layout="zips")
    source = source_of("cape", str(tmp_path), body_model=smpl)
    before = fingerprints(source)
    path = tmp_path / "cape_release/minimal_body_shape/00159/00159_minimal.npy"

    np.save(path, np.load(path) * 1.001)

    assert changed_frames(source, before) == {"00159_shortlong_tilt_000003"}


def test_other_faces_are_refused_at_the_start_with_both_counts(tmp_path, smpl):
    write_cape(tmp_path, ONE_FRAME)
    faces = smpl_like_body().faces
    np.save(tmp_path / "cape_release/misc/smpl_tris.npy", faces[:-2])

    with pytest.raises(InputError, match=f"{len(faces) - 2} faces.*{len(faces)} faces"):
        source_of("cape", str(tmp_path), body_model=smpl).list_frames()


def test_a_model_that_does_not_give_the_published_clothes_is_refused_at_the_start(tmp_path):
    write_cape(tmp_path, ONE_FRAME)
    model = smpl_like_body("male")
    wrong = replace(model, skinning_weights=np.roll(model.skinning_weights, 1, axis=0))
    write_files(tmp_path, {"SMPL_MALE.npz": wrong.to_npz()})

    with pytest.raises(InputError, match="from what its parameters give"):
        probed(source_of("cape", str(tmp_path), body_model=str(tmp_path / "SMPL_MALE.npz")))


def test_a_cut_zip_is_an_error_and_not_a_smaller_dataset(tmp_path, smpl):
    write_cape(tmp_path, layout="zips")
    (tmp_path / "00159.zip").write_bytes((tmp_path / "00159.zip").read_bytes()[:5000])

    with pytest.raises(InputError, match=r"00159\.zip is cut off"):
        source_of("cape", str(tmp_path), body_model=smpl).list_frames()
