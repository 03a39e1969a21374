import pickle

import numpy as np
import pytest

from etch_core.body.model import open_body
from etch_core.errors import InputError
from etch_core.mesh import Mesh
from tests.etch_core.body.mock_models import write_files
from tests.etch_core.datasets.mock_trees import CAPE_TAKES, mesh_bytes, write_cape, write_dress4d, write_etch_layout
from tests.etch_core.datasets.source_checks import assert_reads_back, probed, source_of

ONE_FRAME = {("00122", "Inner_Take2"): [11]}
NAME = "00122_Inner_Take2_00011"


def takes_of(source):
    return {(f.subject, f.sequence, f.outfit, f.split, f.gender, f.fps) for f in source.list_frames().frames}


def empty_scans(root, names, folders=("model", "smplh")):
    write_files(root, {f"{folders[0]}/{name}/{name}.obj": b"" for name in names} | {f"{folders[1]}/notes.txt": b""})


@pytest.mark.parametrize("pointed_at", ["", "4D-DRESS", "4D-DRESS/data_processed"])
def test_the_authors_layout_reads_without_a_body_model(tmp_path, pointed_at):
    written = write_etch_layout(tmp_path / "4D-DRESS/data_processed", ONE_FRAME)
    source = source_of("etch", str(tmp_path / pointed_at))

    listed = assert_reads_back(source, written)

    np.testing.assert_array_equal(source.load(listed[NAME]).body.parameters.pose, written[NAME].body.parameters.pose)


def test_a_take_has_one_name_in_every_layout_and_none_in_both_datasets(tmp_path, smpl):
    write_dress4d(tmp_path / "raw-dress")
    write_etch_layout(tmp_path / "dress")
    write_cape(tmp_path / "raw-cape")
    write_etch_layout(tmp_path / "cape", CAPE_TAKES, "cape")

    dress, cape = (takes_of(source_of("etch", str(tmp_path / name))) for name in ("dress", "cape"))

    assert dress == takes_of(source_of("4d-dress", str(tmp_path / "raw-dress"), body_model=smpl))
    assert cape == takes_of(source_of("cape", str(tmp_path / "raw-cape"), body_model=smpl))
    assert not {take[1] for take in dress} & {take[1] for take in cape}


@pytest.mark.parametrize(
    "name",
    [
        "00122_shortlong_ROM_trial1_000006",
        "00122_shortlong_ROM_trial1.000006",
        "00122_shortlong_ROM_trial1_shortlong_ROM_trial1.000006",
    ],
)
def test_the_likely_forms_of_a_cape_id_name_the_same_take(tmp_path, name):
    empty_scans(tmp_path, [name], ("model_reorganized", "smpl_reorganized"))

    (frame,) = source_of("etch", str(tmp_path)).list_frames().frames

    assert (frame.subject, frame.sequence, frame.frame_index, frame.split) == (
        "00122",
        "shortlong_ROM_trial1",
        6,
        "val",
    )


@pytest.mark.parametrize("kept", [range(11, 161), range(11, 161, 10)])
def test_validation_frames_are_strided_once(tmp_path, kept):
    empty_scans(tmp_path, [f"00122_Inner_Take8_{number:05}" for number in kept])

    listing = source_of("etch", str(tmp_path)).list_frames()

    assert [frame.frame_index for frame in listing.frames] == list(range(11, 161, 10))
    assert listing.missing[:2] == ["00122/Inner_Take5 (val)", "00122/Outer_Take11 (val)"]


def test_id_lists_in_the_source_set_the_split(tmp_path):
    empty_scans(tmp_path, ["a_walk_1", "a_walk_2", "b_walk_1"])
    lists = {"val_ids.pkl": ["a_walk_2"], "train_ids.pkl": ["b_walk_1"]}
    write_files(tmp_path / "useful_data_own", {name: pickle.dumps(ids) for name, ids in lists.items()})

    frames = source_of("etch", str(tmp_path)).list_frames().frames

    assert {frame.frame_id: frame.split for frame in frames} == {"a_walk_2": "val", "b_walk_1": "train"}


def test_a_body_with_another_mesh_is_refused_at_the_start_with_both_counts(tmp_path):
    write_etch_layout(tmp_path, ONE_FRAME)
    other = Mesh(open_body().template, open_body().faces)
    write_files(tmp_path, {f"smplh/{NAME}/mesh_smpl_{NAME}.obj": mesh_bytes(other, "obj")})

    with pytest.raises(InputError, match=f"{len(other.vertices)} vertices.*6890 vertices"):
        probed(source_of("etch", str(tmp_path)))


def test_joints_in_another_frame_are_refused(tmp_path):
    write_etch_layout(tmp_path, ONE_FRAME)
    path = tmp_path / f"smplh/{NAME}/info_{NAME}.npz"
    info = dict(np.load(path))
    np.savez(path, **info | {"joints": info["joints"] + 0.5})

    with pytest.raises(InputError, match="'joints' must"):
        probed(source_of("etch", str(tmp_path)))


def test_listed_ids_that_are_absent_are_named(tmp_path):
    here, gone = "00122_shortlong_hips_000001", ["00122_shortlong_hips_000021", "00122_shortlong_punch_000001"]
    empty_scans(tmp_path, [here], ("model_reorganized", "smpl_reorganized"))
    write_files(tmp_path, {"useful_data_cape/val_ids.pkl": pickle.dumps([here, *gone])})

    missing = source_of("etch", str(tmp_path)).list_frames().missing

    assert missing[:2] == ["00122/shortlong_hips (val, only 1 of 2 frames)", "00122/shortlong_punch (val)"]
