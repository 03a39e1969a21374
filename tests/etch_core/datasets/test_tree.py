import shutil

import fsspec
import pytest

from etch_core.datasets.tree import Tree
from etch_core.errors import InputError
from tests.etch_core.body.mock_models import write_files
from tests.etch_core.datasets.mock_trees import write_cape, write_dress4d, write_etch_layout, write_folder
from tests.etch_core.datasets.source_checks import assert_reads_back, source_of

WRITERS = {
    "cape": lambda root: write_cape(root, {("00032", "shortlong_hips"): [1]}, "zips"),
    "4d-dress": lambda root: write_dress4d(root, {("00122", "Inner_Take2"): [11]}),
    "etch": lambda root: write_etch_layout(root, {("00122", "Inner_Take2"): [11]}),
    "folder": lambda root: write_folder(root, {("a", "walk"): [1]}, ("npz",)),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_every_source_reads_from_s3(tmp_path, s3_url, smpl, kind):
    written, url = WRITERS[kind](tmp_path), s3_url
    fsspec.filesystem("s3").put(f"{tmp_path}/", url, recursive=True)
    shutil.rmtree(tmp_path)

    if kind == "folder":
        assert_reads_back(source_of(kind, f"{url}/scans", bodies=f"{url}/bodies"), written)
    else:
        assert_reads_back(source_of(kind, url, body_model=smpl), written)


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("contents", [None, {}, {"readme.txt": b""}])
def test_an_absent_empty_or_wrong_folder_is_an_error(tmp_path, smpl, kind, contents):
    if contents is not None:
        write_files(tmp_path / "source", contents).mkdir(exist_ok=True)

    with pytest.raises(InputError, match=str(tmp_path / "source")):
        source_of(kind, str(tmp_path / "source"), body_model=smpl).list_frames()


def test_links_are_followed_but_not_in_circles_nor_to_nothing(tmp_path):
    write_files(tmp_path, {"elsewhere/1.ply": b"", "source/b/2.ply": b""})
    (tmp_path / "source/a").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "source/b/up").symlink_to(tmp_path / "source")
    tree = Tree(str(tmp_path / "source"))
    assert set(tree.files("", (".ply",))) == {"a/1.ply", "b/2.ply"}

    shutil.rmtree(tmp_path / "elsewhere")

    with pytest.raises(InputError, match="links to nothing"):
        tree.files("", (".ply",))


def test_names_are_never_patterns_or_protocols(tmp_path):
    tree = Tree(str(write_files(tmp_path / "[a]*", {"zip::b/[1].xyz": b"1 2 3", "zip::b/1.xyz": b"4 5 6"})))

    assert tree.names() == ["zip::b"]
    assert tree.scan("zip::b/[1].xyz").vertices.tolist() == [[1, 2, 3]]


def test_a_source_that_goes_away_is_not_blamed_on_the_frame(tmp_path):
    tree = Tree(str(write_files(tmp_path / "source", {"1.ply": b""})))
    with pytest.raises(InputError, match=r"2\.ply is missing"):
        tree.read("2.ply")

    (tmp_path / "source/1.ply").unlink()

    with pytest.raises(OSError, match="mounted"):
        tree.read("1.ply")
