import hashlib
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from benchmarks.second_body_model import second_body
from etch_core.body.markers import SMPL_MARKER_VERTICES
from etch_core.datasets import splits
from etch_core.errors import InputError
from tests.etch_core.body.mock_models import official_npz, smpl_like_body, write_files
from tests.etch_core.datasets.mock_trees import write_dress4d
from tests.etch_core.datasets.source_checks import assert_reads_back, changed_frames, fingerprints, probed, source_of

ONE_FRAME = {("00122", "Inner_Take2"): [11]}
TWO_FRAMES = {("00122", "Inner_Take2"): [11, 12]}


def test_the_published_layout_gives_scans_true_bodies_and_splits(tmp_path, smpl):
    written = write_dress4d(tmp_path)
    source = source_of("4d-dress", str(tmp_path), body_model=smpl, all_frames=True)

    listed = assert_reads_back(source, written)

    first = listed["00122_Inner_Take2_00011"]
    assert (first.subject, first.sequence, first.frame_index, first.outfit) == ("00122", "Inner_Take2", 11, "Inner")
    assert {(frame.sequence, frame.split, frame.gender) for frame in listed.values()} == {
        ("Inner_Take2", "train", "male"),
        ("Inner_Take6", "dev", "female"),
        ("Inner_Take3", "val", "female"),
    }
    body = source.load(first).body
    np.testing.assert_array_equal(body.marker_vertices, SMPL_MARKER_VERTICES)
    np.testing.assert_array_equal(body.parameters.betas, written[first.frame_id].body.parameters.betas)


def test_a_full_download_gives_the_papers_frames_and_a_removed_take_is_named(tmp_path, smpl):
    for (subject, sequence), take in splits.dress4d_takes().items():
        folder = tmp_path / subject / sequence.replace("_", "/") / "Meshes_pkl"
        first, *others = (folder / f"mesh-f{number:05}.pkl" for number in take.frames)
        write_files(folder, {first.name: b""})
        for path in others:
            path.hardlink_to(first)
    source = source_of("4d-dress", str(tmp_path), body_model=smpl)

    listing = source.list_frames()

    training = sorted(frame.frame_id for frame in listing.frames if frame.split != "val")
    val = sorted(frame.frame_id for frame in listing.frames if frame.split == "val")
    assert (len(training), len(val), listing.missing) == (59_395, 1_943, [])
    # The hashes of the authors' own id lists.
    assert hashlib.sha256("\n".join(training).encode()).hexdigest().startswith("4e364f4ef16a9235")
    assert hashlib.sha256("\n".join(val).encode()).hexdigest().startswith("992286efa9f8374c")
    assert sum(frame.split == "val" and frame.gender == "female" for frame in listing.frames) == 1_095

    shutil.rmtree(tmp_path / "00170/Outer/Take24")
    (tmp_path / "00122/Inner/Take2/Meshes_pkl/mesh-f00050.pkl").unlink()
    assert source.list_frames().missing == [
        "00170/Outer_Take24 (val)",
        "00122/Inner_Take2 (train, only 149 of 150 frames)",
    ]
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize(
    "basic_info", [{}, {"rotation": Rotation.from_rotvec([0, 1, 0]).as_matrix(), "offset": np.ones(3)}]
)
def test_rotation_and_offset_never_separate_scan_from_body(tmp_path, smpl, basic_info):
    written = write_dress4d(tmp_path, ONE_FRAME, basic_info)

    assert_reads_back(source_of("4d-dress", str(tmp_path), body_model=smpl), written)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"body_pose": np.zeros(63)}, "'body_pose' has 63 values, not 69"),
        ({"left_hand_pose": np.zeros(12)}, "'left_hand_pose' has 12 values"),
        ({"jaw_pose": np.zeros(3)}, "'jaw_pose', so it is for SMPL-X"),
        ({"betas": np.full(10, np.nan)}, "'betas' has values that are not finite"),
    ],
)
def test_parameters_of_another_model_are_refused_by_key(tmp_path, smpl, change, named):
    write_dress4d(tmp_path, TWO_FRAMES)
    path = tmp_path / "00122/Inner/Take2/SMPL/mesh-f00012_smpl.pkl"
    path.write_bytes(pickle.dumps(pickle.loads(path.read_bytes()) | change))
    source = source_of("4d-dress", str(tmp_path), body_model=smpl)

    with pytest.raises(InputError, match=named):
        source.load(source.list_frames().frames[1])


def test_a_model_with_another_mesh_is_refused_at_the_start_with_both_counts(tmp_path):
    write_dress4d(tmp_path, ONE_FRAME)
    smplx = second_body("smplx", "male")
    write_files(tmp_path, {"SMPLX_MALE.npz": official_npz(smplx)})

    with pytest.raises(InputError, match=f"6890 vertices.*{len(smplx.template)} vertices"):
        probed(source_of("4d-dress", str(tmp_path), body_model=str(tmp_path / "SMPLX_MALE.npz")))


def test_a_model_of_the_wrong_gender_or_none_is_refused_at_the_start(tmp_path):
    write_dress4d(tmp_path, ONE_FRAME)
    write_files(tmp_path, {"SMPL_MALE.npz": official_npz(smpl_like_body("female"))})

    with pytest.raises(InputError, match="from what its parameters give"):
        probed(source_of("4d-dress", str(tmp_path), body_model=str(tmp_path / "SMPL_MALE.npz")))
    with pytest.raises(InputError, match=r"--body-model.*smpl\.is\.tue\.mpg\.de"):
        source_of("4d-dress", str(tmp_path)).list_frames()


@pytest.mark.parametrize(
    "file", ["Meshes_pkl/mesh-f00011.pkl", "SMPL/mesh-f00011_smpl.ply", "SMPL/mesh-f00011_smpl.pkl"]
)
def test_a_cut_or_absent_file_changes_and_spoils_only_its_frame(tmp_path, smpl, file):
    write_dress4d(tmp_path, TWO_FRAMES)
    source, path = source_of("4d-dress", str(tmp_path), body_model=smpl), tmp_path / "00122/Inner/Take2" / file

    for damage in (lambda: path.write_bytes(path.read_bytes()[:200]), path.unlink):
        before = fingerprints(source)
        damage()
        assert changed_frames(source, before) == {"00122_Inner_Take2_00011"}
        bad, good = probed(source)
        assert source.load(good).body
        with pytest.raises(InputError, match=Path(file).name):
            source.load(bad)
