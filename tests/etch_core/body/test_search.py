import pytest

from etch_core.body import search
from etch_core.body.search import find_model_files
from etch_core.errors import InputError
from tests.etch_core.body.mock_models import write_archive, write_files


def contents(location):
    return sorted(file.read() for file in find_model_files(str(location)))


@pytest.mark.parametrize(
    ("name", "gender"),
    [
        ("smpl/models/basicModel_f_lbs_10_207_0_v1.0.0.pkl", "female"),
        ("smpl/models/basicmodel_m_lbs_10_207_0_v1.0.0.pkl", "male"),
        ("basicmodel_neutral_lbs_10_207_0_v1.1.0.pkl", "neutral"),
        ("SMPLH_female.pkl", "female"),
        ("SMPLX_MALE.NPZ", "male"),
        ("female/model.npz", "female"),
        ("male/SMPL_MALE_10pc.pkl", "male"),
        ("male/SMPL_NEUTRAL_10pc_rmchumpy.pkl", "neutral"),
        ("smplFemale (1).pkl", "female"),
        ("SMPLMALE.pkl", "male"),
        ("m/model.pkl", None),
        ("male and female/normalexport_smpl.pkl", None),
    ],
)
def test_gender_is_read_from_the_usual_names(tmp_path, name, gender):
    [file] = find_model_files(str(write_files(tmp_path / "models", {name: b""})))

    assert file.gender == gender


@pytest.mark.parametrize("container", ["folder", "smpl.zip", "SMPL.ZIP", "smplh.tar.xz"])
def test_folders_and_archives_give_their_models_and_none_of_the_clutter(tmp_path, container):
    files = {
        "models/SMPLX_MALE.npz": b"male",
        "models/SMPLX_MALE.pkl": b"the larger twin",
        "models/female/model.pkl": b"female",
        "__MACOSX/models/._SMPLX_MALE.npz": b"",
        "models/gmm_08.pkl": b"",
        "models/smpl.txt": b"",
    }
    write = write_files if container == "folder" else write_archive

    assert contents(write(tmp_path / container, files)) == [b"female", b"male"]


def test_a_folder_of_downloads_is_searched_inside_the_archives_until_they_are_unpacked(tmp_path):
    write_archive(tmp_path / "SMPL_python_v.1.0.0.zip", {"basicmodel_m.pkl": b"male"})
    write_archive(tmp_path / "mpips_smplify_public_v2.zip", {"basicModel_neutral.pkl": b"neutral"})
    write_files(tmp_path, {"holiday.zip": b"never opened"})
    assert contents(tmp_path) == [b"male", b"neutral"]

    assert contents(write_files(tmp_path, {"smpl/basicmodel_m.pkl": b"unpacked"})) == [b"unpacked"]


def test_links_are_followed_and_broken_ones_passed_over(tmp_path):
    shared = write_files(tmp_path / "shared", {"blob": b"female", "smpl/SMPL_MALE.pkl": b"male"})
    (mine := tmp_path / "mine").mkdir()
    (mine / "smpl").symlink_to(shared / "smpl")
    (mine / "SMPL_FEMALE.pkl").symlink_to(shared / "blob")
    (mine / "SMPL_NEUTRAL.pkl").symlink_to(shared / "gone")

    assert contents(mine) == [b"female", b"male"]


def test_brackets_in_a_path_are_plain_text(tmp_path):
    folder = write_files(tmp_path / "models [v1]", {"SMPL_MALE [copy].pkl": b"male"})

    assert contents(folder) == contents(folder / "SMPL_MALE [copy].pkl") == [b"male"]


@pytest.mark.parametrize("name", ["smpl.zip", "smplh.tar.xz"])
def test_a_cut_off_download_is_named(tmp_path, name):
    archive = write_archive(tmp_path / name, {"male/model.npz": bytes(range(256)) * 50})
    archive.write_bytes(archive.read_bytes()[:200])

    with pytest.raises(InputError, match=f"{name}.*download it again"):
        contents(archive)


@pytest.mark.parametrize("limit", ["MAX_FOLDER_ENTRIES", "MAX_MODEL_FILES"])
def test_a_dataset_given_by_mistake_is_refused_unread(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(search, limit, 5)
    write_files(tmp_path, {f"mesh-f{frame:05}_smpl.pkl": b"" for frame in range(6)})

    with pytest.raises(InputError, match="over 5 "):
        find_model_files(str(tmp_path))
