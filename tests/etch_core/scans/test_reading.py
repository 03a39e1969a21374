import io
import zipfile
from contextlib import suppress

import numpy as np
import pytest
import trimesh
from fsspec.spec import AbstractBufferedFile
from scipy.spatial.transform import Rotation

from etch_core.errors import InputError
from etch_core.scans import binary, geometry, text
from etch_core.scans.formats import ply as ply_format
from etch_core.scans.reading import SCAN_SUFFIXES, parse_scan, read_scan, scan_from_arrays
from tests.etch_core.scans.scan_files import FACES, FILES, VERTICES, files_with_doubles, glb, obj, pcd, ply, saved

SURVEY_OFFSET = np.array([665_187.522077, 5_648_349.895035, 241.767693])


def assert_is_the_sphere(scan, name):
    assert (scan.vertices.dtype, scan.faces.dtype, scan.faces.shape[1]) == (np.float64, np.int64, 3)
    if name.endswith(".stl"):
        np.testing.assert_array_equal(scan.vertices[scan.faces], VERTICES[FACES])
    else:
        np.testing.assert_array_equal(scan.vertices, VERTICES)
        np.testing.assert_array_equal(scan.faces, FACES if name.startswith("mesh") else FACES[:0])


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_its_vertices_in_order_whatever_the_letter_case(tmp_path, name):
    (tmp_path / name.upper()).write_bytes(FILES[name])

    assert_is_the_sphere(read_scan(tmp_path / name.upper()), name)


@pytest.mark.parametrize("name", FILES)
def test_a_file_of_many_blocks_reads_the_same_and_is_left_open(monkeypatch, name):
    for module in (binary, text, ply_format):
        monkeypatch.setattr(module, "BLOCK_BYTES", 700)
    file = io.BytesIO(FILES[name])

    assert_is_the_sphere(parse_scan(file, name), name)
    assert not file.closed


@pytest.mark.parametrize("name", FILES)
def test_every_format_reads_from_an_open_remote_file(name):
    class RemoteFile(AbstractBufferedFile):
        def _fetch_range(self, start, end):
            return FILES[name][start:end]

    assert_is_the_sphere(parse_scan(RemoteFile(None, name, size=len(FILES[name])), name), name)


@pytest.mark.parametrize("suffix", ["ply", "obj", "glb", "stl", "off"])
def test_what_trimesh_writes_reads_back(suffix):
    data = trimesh.Trimesh(VERTICES, FACES, process=False).export(file_type=suffix)

    assert_is_the_sphere(
        parse_scan(data.encode() if isinstance(data, str) else data, f"mesh.{suffix}"), f"mesh.{suffix}"
    )


@pytest.mark.parametrize("name", ["mesh-ascii.ply", "mesh.obj", "mesh.off", "mesh-text.stl", "cloud-ascii.pcd"])
def test_text_saved_on_windows_reads_the_same(name):
    assert_is_the_sphere(parse_scan(b"\xef\xbb\xbf" + FILES[name].replace(b"\n", b"\r\n\r\n").rstrip(), name), name)


def test_survey_coordinates_keep_their_doubles():
    for name, data in files_with_doubles(VERTICES + SURVEY_OFFSET).items():
        np.testing.assert_allclose(parse_scan(data, name).vertices, VERTICES + SURVEY_OFFSET, rtol=0, atol=1e-8)


def test_glb_nodes_place_a_mesh_in_double_precision_and_a_mirror_keeps_it_outside_out():
    turn, parent = Rotation.from_rotvec([0.3, -1.0, 2.0]), np.eye(4)
    parent[:3, 3] = SURVEY_OFFSET
    nodes = [
        {"matrix": parent.T.ravel().tolist(), "children": [1]},
        {"mesh": 0, "rotation": turn.as_quat().tolist(), "scale": [-1, 2, 1], "translation": [1, 2, 3]},
    ]

    scan = parse_scan(glb(VERTICES, FACES, nodes=nodes), "a.glb")

    expected = turn.apply(VERTICES * [-1, 2, 1]) + np.array([1, 2, 3]) + SURVEY_OFFSET
    np.testing.assert_allclose(scan.vertices, expected, rtol=0, atol=1e-8)
    assert (np.sum(scan.vertex_normals() * (expected - expected.mean(axis=0)), axis=1) > 0).all()


@pytest.mark.parametrize(("mode", "faces"), [(0, []), (5, [[0, 1, 2], [3, 2, 1]]), (6, [[0, 1, 2], [0, 2, 3]])])
def test_glb_points_strips_and_fans(mode, faces):
    assert parse_scan(glb(VERTICES[:4], range(4), mode), "a.glb").faces.tolist() == faces


def test_polygons_become_fans():
    fans = [[0, 1, 2], [0, 2, 3], [4, 3, 2], [4, 2, 1], [4, 1, 0]]
    for encoding in ("ascii", "binary_big_endian"):
        assert parse_scan(ply(VERTICES[:5], [[0, 1, 2, 3], [4, 3, 2, 1, 0]], encoding), "a.ply").faces.tolist() == fans
    relative = b"v 0 0 0\n" * 4 + b"f -4 -3 \\\n -2 -1 # quad\nv 1 1 1\nF -1// -2// 3 2 1"
    assert parse_scan(relative, "a.obj").faces.tolist() == fans


@pytest.mark.parametrize("name", [name for name in FILES if name not in ("mesh.obj", "cloud.xyz")])
def test_a_file_cut_anywhere_is_refused(name):
    data = FILES[name]
    # In text, a last number that lost some digits is still a number.
    end = len(data.rstrip()) - 9 if "ascii" in name or name.endswith(".off") else len(data)
    for cut in {*range(1, 400), *range(400, end, 37), *range(end - 60, end)}:
        with pytest.raises(InputError, match=f"{name}: .*cut off"):
            parse_scan(data[:cut], name)


def test_an_obj_cut_within_a_line_or_before_its_faces_is_refused():
    faces = FACES[np.argsort(FACES.max(axis=1))]
    data = obj(VERTICES, faces)
    for cut in range(40, int(0.9 * len(data)), 7):
        if b"\nf" not in data[:cut] or data[cut - 1 : cut] != b"\n":
            with pytest.raises(InputError, match="cut off"):
                parse_scan(data[:cut], "a.obj")


def test_an_xyz_cut_within_a_line_is_refused():
    data = FILES["cloud.xyz"]
    for cut in range(len(data) - 200, len(data)):
        if b"\n" not in data[cut - 1 : cut + 1]:
            with pytest.raises(InputError, match="cut off"):
                parse_scan(data[:cut], "a.xyz")


def test_dropped_zeros_and_no_last_line_end_are_not_taken_for_a_cut():
    for points in np.random.default_rng(0).random((300, 130, 3)).round(4).tolist():
        data = "\n".join(" ".join(map(str, point)) for point in points).encode()
        assert parse_scan(data, "a.xyz").vertices.tolist() == points


@pytest.mark.parametrize("name", FILES)
def test_damaged_bytes_raise_nothing_but_input_errors(name):
    rng = np.random.default_rng(0)
    for _ in range(150):
        data = bytearray(FILES[name])
        for at in rng.integers(rng.choice([100, 700, len(data)]), size=2):
            data[at] = rng.choice([rng.integers(256), *b'-09 \n"'])
        with suppress(InputError):
            scan = parse_scan(bytes(data), name)
            assert np.isfinite(scan.vertices[scan.faces]).all()


@pytest.mark.parametrize("suffix", SCAN_SUFFIXES)
def test_an_empty_file_and_a_web_page_are_refused(suffix):
    with pytest.raises(InputError, match="empty"):
        parse_scan(b"", f"a{suffix}")
    with pytest.raises(InputError, match=f"a{suffix}: "):
        parse_scan(b"<html>\n<p>Please log in</p>\n" * 9, f"a{suffix}")


def test_an_absent_file_and_an_unknown_format_are_named(tmp_path):
    with pytest.raises(InputError, match=r"a\.ply: cannot be read"):
        read_scan(tmp_path / "a.ply")
    with pytest.raises(InputError, match=r"a\.fbx: .*\.ply, \.obj"):
        parse_scan(b"x", "a.fbx")


@pytest.mark.parametrize("bad", [np.nan, -np.inf, 3.4e38])
def test_a_few_bad_points_are_dropped_from_a_cloud_and_spoil_a_mesh(bad):
    vertices = VERTICES.copy()
    vertices[[3, 9], 1] = bad
    for name, data in files_with_doubles(vertices).items():
        if name.startswith("cloud"):
            np.testing.assert_array_equal(parse_scan(data, name).vertices, np.delete(VERTICES, [3, 9], axis=0))
        else:
            with pytest.raises(InputError, match="2 of its 162 points are not finite"):
                parse_scan(data, name)


def test_only_an_organised_cloud_may_be_mostly_holes():
    depth = np.vstack([VERTICES[:10], np.full((90, 3), np.nan)])

    assert len(parse_scan(pcd(depth, height=10), "a.pcd").vertices) == 10
    assert len(scan_from_arrays(depth.reshape(10, 10, 3)).vertices) == 10
    for points in (depth, depth[10:].reshape(9, 10, 3)):
        with pytest.raises(InputError, match="not finite"):
            scan_from_arrays(points)


def test_arrays_in_the_usual_shapes_give_the_same_points():
    with_normals = np.hstack([VERTICES, VERTICES * 0])
    fields = np.rec.fromarrays(with_normals.T[::-1], names="a,b,c,z,y,x")
    for points in (VERTICES.astype(">f4"), VERTICES.T, VERTICES[None], with_normals, fields):
        assert_is_the_sphere(parse_scan(saved(np.save, points), "a.npy"), "cloud")
    assert_is_the_sphere(parse_scan(saved(np.savez, VERTICES), "a.npz"), "cloud")
    assert_is_the_sphere(scan_from_arrays(VERTICES.tolist(), FACES.astype(float)), "mesh")


@pytest.mark.parametrize(
    ("vertices", "faces", "message"),
    [
        (np.zeros((0, 3)), None, "empty"),
        (np.zeros((480, 640)), None, r"shape \(480, 640\)"),
        (VERTICES, FACES + 1, "a face names a vertex outside"),
        (VERTICES, FACES - 1, "a face names a vertex outside"),
        (VERTICES, FACES + 0.5, "for a vertex number"),
        (VERTICES, FACES.ravel(), "rows of 3 or 4"),
    ],
)
def test_unusable_arrays_are_refused_with_their_cause(vertices, faces, message):
    with pytest.raises(InputError, match=f"mine: .*{message}"):
        scan_from_arrays(vertices, faces, "mine")


def npz_claiming(shape, key="points"):
    header, file = io.BytesIO(), io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("points.npy", FILES["cloud.npy"]) if key != "points" else None
        archive.writestr(f"{key}.npy", header.getvalue())
    return file.getvalue()


REFUSED = {
    "huge.ply": (FILES["mesh-binary_big_endian.ply"].replace(b"vertex 162", b"vertex 9000000000"), "the limit is"),
    "lying.ply": (FILES["mesh-binary_big_endian.ply"].replace(b"face 320", b"face 50000000"), "cut off"),
    "huge.off": (b"OFF 9000000000 0 0\n", "the limit is"),
    "huge.pcd": (FILES["cloud-binary.pcd"].replace(b"POINTS 162", b"POINTS 9000000000"), "the limit is"),
    "backwards.pcd": (pcd(VERTICES, "binary_compressed", body=b"\x3f\xff"), "damaged"),
    "huge.npz": (npz_claiming((10**9, 3)), "the limit is"),
    "huge-faces.npz": (npz_claiming((10**9, 3), "faces"), "the limit is"),
    "lying.npz": (npz_claiming((10**7, 3)), "cut off"),
    "unnamed.npz": (saved(np.savez, a=VERTICES, b=VERTICES), "it holds a, b"),
    "pickled.npy": (saved(np.save, np.array([{}])), "object"),
    "circle.glb": (glb(VERTICES, FACES, nodes=[{"children": [0]}]), "do not form a tree"),
    "draco.glb": (glb(VERTICES, FACES, extensionsRequired=["KHR_draco_mesh_compression"]), "without compression"),
    "external.glb": (glb(VERTICES, FACES, buffers=[{"uri": "other.bin"}]), "in another file"),
    "zero.obj": (b"v 0 0 0\nv 1 0 0\nv 0 1 0\nf 0 1 2\n", "outside its 3"),
    "word.obj": (b"v 0 0 0\n\nv 1 O 0\n", "line 3 .*'v 1 O 0'"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_an_unusable_file_is_refused_with_its_cause(name):
    with pytest.raises(InputError, match=f"{name}: .*{REFUSED[name][1]}"):
        parse_scan(REFUSED[name][0], name)


@pytest.mark.parametrize("name", FILES)
def test_every_format_stops_at_the_limit(monkeypatch, name):
    monkeypatch.setattr(geometry, "MAX_POINTS", len(VERTICES) - 1)

    with pytest.raises(InputError, match="the limit is 161"):
        parse_scan(FILES[name], name)


@pytest.mark.parametrize(
    "ending", ["v 4 5 6.1", "v 4 5 6\nv 7 8 9\nf 1 2 3\n"], ids=["in the vertices", "in the faces"]
)
def test_an_obj_that_stops_early_is_cut_off(ending):
    with pytest.raises(InputError, match="cut off"):
        parse_scan(f"v 0 0.25 1\nv 1 0 0.5\nv 0 1 0\n{ending}".encode(), "x.obj")


def test_point_numbers_with_gaps_are_not_coordinates():
    rows = "".join(f"{number},{0.5 * x},1.5,2.5\n" for x, number in enumerate((1, 2, 5, 6, 9)))

    np.testing.assert_array_equal(parse_scan(rows.encode(), "x.xyz").vertices, [[0.5 * x, 1.5, 2.5] for x in range(5)])


@pytest.mark.parametrize(("encoding", "order"), [("little", "<"), ("big", ">")])
def test_a_quad_after_many_blocks_of_coloured_triangles_is_read_in_its_place(encoding, order):
    triangles = np.zeros(250_000, [("count", "u1"), ("corners", f"{order}u2", 3), ("colour", "u1", 3)])
    triangles["count"], triangles["corners"] = 3, np.random.default_rng(0).integers(4, size=(len(triangles), 3))
    header = (
        f"ply\nformat binary_{encoding}_endian 1.0\nelement face {len(triangles) + 2}\n"
        "property list uchar ushort vertex_indices\nproperty uchar red\nproperty uchar green\nproperty uchar blue\n"
        "element vertex 4\nproperty uchar x\nproperty uchar y\nproperty uchar z\nend_header\n"
    )
    quad = b"\4" + np.arange(4, dtype=f"{order}u2").tobytes() + b"\3\3\3"
    scan = parse_scan(header.encode() + triangles.tobytes() + quad + triangles[0].tobytes() + bytes(range(12)), "a.ply")

    corners = triangles["corners"]
    np.testing.assert_array_equal(scan.faces, np.vstack([corners, [[0, 1, 2], [0, 2, 3]], corners[:1]]))
    np.testing.assert_array_equal(scan.vertices.ravel(), range(12))
