import io
from dataclasses import replace

import numpy as np
import pytest

from etch_core.body.model import open_body
from etch_core.datasets.selection import EVERY_FRAME
from etch_core.errors import InputError
from etch_core.evaluation.predictions import plan_predictions
from etch_core.evaluation.settings import EvaluationSettings
from etch_core.mesh import Mesh
from etch_core.scans.writing import ply_bytes
from etch_flows.commands.output import evaluation_summary
from tests.etch_core.body.mock_models import write_files
from tests.etch_core.datasets.mock_trees import mesh_bytes, smplx_keys
from tests.etch_core.datasets.toy_source import build_dataset, padded_person, ref, shifted
from tests.etch_core.evaluation.oracle import evaluate

TRANSL, CENTIMETRE = np.array([0.4, 1.0, -0.3]), np.array([0.006, 0, 0.008])
NAME = "00122_Inner_Take5_00011"


@pytest.fixture
def body(store):
    """The true body of the one frame of a dataset in 4D-Dress's naming."""
    frame = shifted(padded_person(girth=1.0), TRANSL)
    build_dataset(store, {ref("00122", "Inner_Take5", 11, frame_id=NAME): frame}, kind="4d-dress")
    return frame.body


@pytest.fixture
def score(store, tmp_path):
    def score_files(files, name=None):
        folder = str(write_files(tmp_path / "my outputs", files))
        return evaluate(store, plan_predictions(store, "data", folder, name, EvaluationSettings(), EVERY_FRAME))

    return score_files


def mesh(body, shift=CENTIMETRE, scale=1, file_type="ply"):
    moved = Mesh(scale * (body.mesh.vertices + shift), body.mesh.faces)
    return ply_bytes(moved) if file_type == "ply" else mesh_bytes(moved, file_type)


def npz(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def parameters(body, shift=CENTIMETRE, **more):
    return npz(**smplx_keys(replace(body.parameters, transl=body.parameters.transl + shift)), **more)


def errors(evaluation):
    return [evaluation.scores["all"].means[name] for name in ("v2v_cm", "mpjpe_cm")]


@pytest.mark.parametrize("centimetres", [0, 1, 5])
def test_the_truth_scores_its_shift(body, score, centimetres):
    evaluation, _ = score({f"{NAME}.ply": mesh(body, centimetres * CENTIMETRE)})

    assert errors(evaluation) == pytest.approx([centimetres] * 2, abs=1e-4)
    assert (evaluation.model, evaluation.notes) == ("my-outputs", ())


LAYOUTS = {
    "parameters": lambda body: {f"{NAME}.npz": parameters(body)},
    "mesh and parameters": lambda body: {f"{NAME}.npz": parameters(body), f"{NAME}.ply": mesh(body)},
    "bare vertices": lambda body: {f"{NAME}.npz": npz(vertices=body.mesh.vertices + CENTIMETRE)},
    "millimetres": lambda body: {f"{NAME}.ply": mesh(body, scale=1000)},
    "scaled parameters": lambda body: {f"{NAME}.npz": parameters(body, scale=100)},
    "folders, retyped": lambda body: {"run/122/inner-take5/11.PLY": mesh(body)},
    "IPNet": lambda body: {f"{NAME}/body_smpl.obj": mesh(body, file_type="obj"), f"{NAME}/body.ply": b"other"},
    "NICP": lambda body: (
        {f"{NAME}/{name}.ply": b"other" for name in ("aligned", "out_ss", "out_ss_cham_0_+D")}
        | {f"{NAME}/out_ss_cham_0.ply": mesh(body)}
    ),
    "ETCH": lambda body: {
        f"{NAME}/forwarded_smpl_mesh_on_pred_{NAME}.obj": mesh(body, CENTIMETRE - TRANSL, file_type="obj"),
        f"{NAME}/output_smpl_info_{NAME}.npz": npz(joints=np.tile(body.joints + CENTIMETRE - TRANSL, (2, 1))),
        f"{NAME}/forwarded_smpl_mesh_on_pred_with_markers_{NAME}.obj": b"other",
        f"{NAME}/gt_smpl_mesh_{NAME}.obj": b"other",
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_score(body, score, layout):
    evaluation, frames = score(LAYOUTS[layout](body))

    assert errors(evaluation) == pytest.approx([1, 1], abs=1e-3)
    assert evaluation.model == (layout if layout[0].isupper() else "my-outputs")
    assert ("transl" in " ".join(evaluation.notes)) == (layout == "ETCH")
    assert (frames.beta_error[NAME] == 0) == (layout in ("parameters", "mesh and parameters"))


def test_ptf_counts_capes_frames_by_their_place(store, score):
    frames = {3: padded_person(), 25: "unreadable", 47: shifted(padded_person(), TRANSL)}
    source = {ref("00159", "tilt", n, frame_id=f"00159_tilt_{n:06}"): frame for n, frame in frames.items()}
    build_dataset(store, source, kind="cape")
    files = {
        f"test/00159/tilt/tilt.{place:06}minimal.registered.ply": mesh(frames[n].body)
        for place, n in [(1, 3), (41, 47)]
    }

    evaluation, scored = score(files | {"test/00159/tilt/tilt.000006minimal.registered.ply": b"between the strides"})

    assert list(scored.v2v_cm) == pytest.approx([1, 1], abs=1e-4)
    assert (evaluation.model, evaluation.benchmark) == ("PTF", "CAPE")


@pytest.mark.parametrize(("shift", "scale"), [((0, 0, 0.25), 1), (-TRANSL, 0.55), ((0, -2, 0), 1)])
def test_bodies_that_miss_their_scans_are_refused(body, score, shift, scale):
    with pytest.raises(InputError, match="miss their scans"):
        score({f"{NAME}.ply": mesh(body, np.array(shift), scale)})


@pytest.mark.parametrize("same_topology", [True, False])
@pytest.mark.parametrize(
    ("shift", "scales", "message"),
    [
        ((0, 0.2, 0), 1, "lie 20 cm from the true bodies"),
        (0, (-1, 1, -1), "are turned by 180 degrees"),
        (0, 0.78, "are 0.78 times the size"),
    ],
)
def test_bodies_that_overlap_their_scans_but_are_all_misplaced_are_refused(
    store, score, shift, scales, message, same_topology
):
    frame = padded_person(0.02, arms_down=1.1)
    build_dataset(store, {ref(): frame})
    vertices, faces = frame.body.mesh.vertices, frame.body.mesh.faces
    moved = (vertices - vertices.mean(axis=0)) * scales + vertices.mean(axis=0) + shift

    with pytest.raises(InputError, match=message):
        score({"ann/walk/0.ply": ply_bytes(Mesh(moved, faces if same_topology else faces[:-1]))})


@pytest.mark.parametrize("same_topology", [True, False])
def test_a_merely_poor_method_is_scored(store, score, same_topology):
    build_dataset(store, {ref(): padded_person(0.02, arms_down=1.1)})
    poor = padded_person(girth=2.0).body.mesh
    poor = Mesh(poor.vertices + 2 * CENTIMETRE, poor.faces if same_topology else poor.faces[:-1])

    _, frames = score({"ann/walk/0.ply": ply_bytes(poor)})

    assert list(frames.status) == ["scored"]
    assert frames.v2v_cm.iloc[0] > 8 if same_topology else frames.surface_distance_cm.iloc[0] > 3


def test_frames_of_another_topology_are_counted_beside_the_mean(store, score):
    build_dataset(store, {ref(index=index): padded_person() for index in range(2)})
    true = padded_person().body.mesh

    evaluation, _ = score(
        {"ann/walk/0.ply": ply_bytes(true), "ann/walk/1.ply": ply_bytes(Mesh(true.vertices, true.faces[:-1]))}
    )

    assert (evaluation.scores["all"].scored, evaluation.scores["all"].counts["v2v_cm"]) == (2, 1)
    assert "V2V 0.000 cm on only 1 of the frames" in evaluation_summary(evaluation)


def test_missing_broken_and_stray_frames_are_counted(store, score):
    build_dataset(store, {ref(index=index): padded_person() for index in range(5)})
    good, stray = mesh(padded_person().body), mesh(padded_person().body, np.array([0, 0, 1]))

    evaluation, frames = score(
        {f"ann/walk/{index}.ply": data for index, data in enumerate([good, good, stray, good[:999]])}
    )

    assert list(frames.status) == ["scored", "scored", "scored", "failed", "missing"]
    assert "3.ply" in frames.message["ann/walk/3"]
    overall = evaluation.scores["all"]
    assert (overall.failed, overall.missing, overall.means["v2v_cm"]) == (1, 1, pytest.approx(34, abs=1e-3))


def test_another_topology_gets_no_v2v(body, score):
    reordered = Mesh(body.mesh.vertices[::-1], len(open_body().template) - 1 - body.mesh.faces)

    means = score({f"{NAME}.ply": ply_bytes(reordered)})[0].scores["all"].means

    assert (means["v2v_cm"], means["mpjpe_cm"], means["surface_distance_cm"]) == (
        None,
        None,
        pytest.approx(0, abs=1e-4),
    )


def test_a_rewritten_file_is_scored_anew(body, score):
    score({f"{NAME}.ply": mesh(body)})

    assert errors(score({f"{NAME}.ply": mesh(body, 2 * CENTIMETRE)})[0]) == pytest.approx([2, 2], abs=1e-4)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"other.ply": b""}, f"no prediction for these frames.*such as {NAME}.ply"),
        ({f"one/{NAME}.ply": b"", f"two/{NAME}.ply": b""}, "are for the same frame"),
        ({f"{NAME}.npz": npz(body_model_hash="0123")}, "for another body model"),
    ],
)
def test_unusable_folders_are_explained(body, score, files, message):
    with pytest.raises(InputError, match=message):
        score(files)
