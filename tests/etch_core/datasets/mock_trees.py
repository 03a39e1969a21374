"""Miniature downloads in the exact layouts of the licensed datasets, filled with generated people.

Each writer takes `{(subject, sequence): frame numbers}` and returns the frames that it wrote, by frame id.
"""

import pickle
import shutil
import zlib
from dataclasses import replace
from functools import cache

import numpy as np
import torch
import trimesh
from smplx.lbs import batch_rigid_transform, batch_rodrigues

from etch_core.body.model import open_body
from etch_core.datasets import splits
from etch_core.datasets.source import Frame
from etch_core.datasets.synthetic.people import Person, random_person, with_random_hands
from etch_core.datasets.synthetic.poses import random_pose
from etch_core.mesh import Mesh
from etch_core.scans.writing import ply_bytes
from tests.etch_core.body.mock_models import official_npz, smpl_like_body, write_files

# One take for each of train, dev and val.
DRESS4D_TAKES = {("00122", "Inner_Take2"): [11, 12], ("00123", "Inner_Take6"): [11], ("00123", "Inner_Take3"): [1, 2]}
CAPE_TAKES = {
    ("00032", "shortlong_hips"): [1, 2],
    ("00032", "longshort_ATUsquat"): [1],
    ("00159", "shortlong_tilt"): [3, 4],
}


def write_smpl(folder, genders=("female", "male")):
    """Returns what `--body-model` takes."""
    return str(
        write_files(folder, {f"SMPL_{name.upper()}.npz": official_npz(smpl_like_body(name)) for name in genders})
    )


@cache
def _dressed(model, subject):
    rng = np.random.default_rng(zlib.crc32(subject.encode()))
    person = random_person(rng, model)
    pose = with_random_hands(random_pose(rng), rng)
    return Person(model, person.betas[:10], person.outfit).frame(pose, np.zeros(3))


def person_frame(model, subject, sequence, number):
    """A subject has one outfit and one pose, which are slow to make, and stands elsewhere in each frame."""
    frame = _dressed(model, subject)
    shift = np.random.default_rng([zlib.crc32(sequence.encode()), number]).uniform(-1, 1, 3)
    body = replace(
        frame.body,
        mesh=Mesh(frame.body.mesh.vertices + shift, model.faces),
        joints=frame.body.joints + shift,
        parameters=replace(frame.body.parameters, transl=shift),
    )
    return Frame(Mesh(frame.scan.vertices + shift, frame.scan.faces), body)


def smplx_keys(parameters):
    """The arguments of the `smplx` package's SMPL or SMPL-H."""
    pose = parameters.pose
    keys = {"betas": parameters.betas, "transl": parameters.transl, "global_orient": pose[0]}
    if len(pose) == 24:
        return keys | {"body_pose": pose[1:].ravel()}
    return keys | {"body_pose": pose[1:22], "left_hand_pose": pose[-30:-15], "right_hand_pose": pose[-15:]}


def mesh_bytes(mesh, file_type):
    data = trimesh.Trimesh(mesh.vertices, mesh.faces, process=False).export(file_type=file_type)
    return data.encode() if isinstance(data, str) else data


def write_dress4d(root, takes=DRESS4D_TAKES, basic_info=None):
    """`basic_info` replaces each take's `rotation` and `offset`."""
    frames = {}
    for (subject, sequence), numbers in takes.items():
        gender, files = splits.dress4d_gender(subject), {}
        for number in numbers:
            frame = person_frame(smpl_like_body(gender), subject, sequence, number)
            frames[f"{subject}_{sequence}_{number:05}"] = frame
            scan = {"vertices": frame.scan.vertices.astype("f4"), "faces": frame.scan.faces.astype("u4")}
            files |= {
                f"Meshes_pkl/mesh-f{number:05}.pkl": pickle.dumps(scan | {"uvs": scan["vertices"][:, :2]}),
                f"Meshes_pkl/atlas-f{number:05}.pkl": pickle.dumps(np.zeros((4, 4, 3), "u1")),
                f"SMPL/mesh-f{number:05}_smpl.pkl": pickle.dumps(smplx_keys(frame.body.parameters)),
                f"SMPL/mesh-f{number:05}_smpl.ply": mesh_bytes(frame.body.mesh, "ply"),
                f"SMPLX/mesh-f{number:05}_smplx.pkl": pickle.dumps({"left_hand_pose": np.zeros(12)}),
            }
        info = {"scan_frames": [f"{number:05}" for number in numbers], "gender": gender.title()}
        files["basic_info.pkl"] = pickle.dumps(
            info | ({"rotation": None, "offset": None} if basic_info is None else basic_info)
        )
        write_files(root / subject / sequence.replace("_", "/"), files)
    (root / "_4D-DRESS_Template").mkdir(exist_ok=True)
    return frames


def write_cape(root, takes=CAPE_TAKES, layout="sequences", with_betas=False):
    """`layout` is "sequences", "beside" or "zips". The minimal bodies lie outside the model's shape space."""
    release, frames = root / "cape_release", {}
    write_files(release, {"misc/subj_genders.pkl": pickle.dumps(splits.CAPE_GENDERS | {"03212": "female"}, 2)})
    np.save(release / "misc/smpl_tris.npy", smpl_like_body().faces.astype("u4"))
    (release / "sequences").mkdir(exist_ok=True)
    for subject in sorted({subject for subject, _ in takes}):
        model = smpl_like_body(splits.CAPE_GENDERS[subject])
        own = {sequence: numbers for (name, sequence), numbers in takes.items() if name == subject}
        betas = _dressed(model, subject).body.parameters.betas
        minimal = model.template + model.shapedirs[..., :10] @ betas + 0.005 * np.sin(20 * model.template)
        clothed = minimal + Mesh(minimal, model.faces).vertex_normals() * (0.015 + 0.01 * np.sin(9 * minimal[:, 1:2]))
        lines = "".join(f"{sequence:<40}{len(numbers)}\n" for sequence, numbers in own.items())
        write_files(release, {f"seq_lists/seq_list_{subject}.txt": f"{subject}\nname frames\n---\n{lines}\n".encode()})
        (release / "minimal_body_shape" / subject).mkdir(parents=True, exist_ok=True)
        np.save(release / f"minimal_body_shape/{subject}/{subject}_minimal.npy", minimal)
        if with_betas:
            fit = pickle.dumps({"betas": betas, "pose": np.zeros(72), "trans": np.zeros(3)}, 2)
            write_files(root, {f"minimal_body_params/minimal_body_shape/{subject}/{subject}_param.pkl": fit})
        folder = release / "sequences" / subject if layout == "sequences" else root / subject
        for sequence, numbers in own.items():
            (folder / sequence).mkdir(parents=True, exist_ok=True)
            for number in numbers:
                body = person_frame(model, subject, sequence, number).body
                pose, transl = body.parameters.pose.copy(), body.parameters.transl
                pose[22:] = 0.2
                (skin, cloth), joints = _skin(model, minimal, np.stack([minimal, clothed]), pose)
                body = replace(body, mesh=Mesh(skin + transl, model.faces), joints=joints[:22] + transl)
                frames[f"{subject}_{sequence}_{number:06}"] = Frame(Mesh(cloth + transl, model.faces), body)
                path = folder / sequence / f"{sequence}.{number:06}.npz"
                np.savez(path, v_cano=clothed, v_posed=cloth + transl, pose=pose.ravel(), transl=transl)
        if layout == "zips":
            shutil.make_archive(root / subject, "zip", root, subject)
            shutil.rmtree(folder)
    return frames


def _skin(model, minimal, surfaces, pose):
    """Poses rest surfaces about the joints of the minimal body."""
    turns = batch_rodrigues(torch.tensor(pose))
    rest_joints = torch.tensor(model.joint_regressor @ minimal)
    joints, moves = batch_rigid_transform(turns[None], rest_joints[None], torch.tensor(model.parents), torch.float64)
    features = (turns[1:].numpy() - np.eye(3)).ravel()[: model.posedirs.shape[2]]
    blended = np.tensordot(model.skinning_weights, moves[0].numpy(), 1)
    posed = np.einsum("vij,svj->svi", blended[:, :3, :3], surfaces + model.posedirs @ features) + blended[:, :3, 3]
    return posed, joints[0].numpy()


def write_etch_layout(root, takes=DRESS4D_TAKES, dataset="4d-dress"):
    scans, bodies = ("model", "smplh") if dataset == "4d-dress" else ("model_reorganized", "smpl_reorganized")
    frames = {}
    for (subject, sequence), numbers in takes.items():
        gender = splits.dress4d_gender(subject) if dataset == "4d-dress" else splits.CAPE_GENDERS[subject]
        for number in numbers:
            name = f"{subject}_{sequence}_{number:05}"
            frame = frames[name] = person_frame(smpl_like_body(gender, "smplh"), subject, sequence, number)
            files = {
                f"{scans}/{name}/{name}.obj": mesh_bytes(frame.scan, "obj"),
                f"{bodies}/{name}/mesh_smpl_{name}.obj": mesh_bytes(frame.body.mesh, "obj"),
            }
            np.savez(
                write_files(root, files) / bodies / name / f"info_{name}.npz",
                **smplx_keys(frame.body.parameters),
                gender=np.array([gender == "male"], "i4"),
                joints=np.vstack([frame.body.joints, frame.body.mesh.vertices[:51]]),
            )
    return frames


def write_folder(root, takes, truth=("ply",), model=None, units_per_metre=1.0):
    """Writes `root/scans`, and to `root/bodies` each form of `truth`: "ply", "npz", both or neither."""
    model, frames = model or open_body(), {}
    for (subject, sequence), numbers in takes.items():
        for number in numbers:
            name = f"{subject}/{sequence}/frame_{number:04}"
            frame = frames[name] = person_frame(model, subject, sequence, number)
            meshes = {"scans": frame.scan} | ({"bodies": frame.body.mesh} if "ply" in truth else {})
            for folder, mesh in meshes.items():
                write_files(
                    root / folder, {f"{name}.ply": ply_bytes(Mesh(mesh.vertices * units_per_metre, mesh.faces))}
                )
            if "npz" in truth:
                (root / "bodies" / subject / sequence).mkdir(parents=True, exist_ok=True)
                keys = smplx_keys(frame.body.parameters) | {"model_type": model.model_type, "gender": model.gender}
                np.savez(root / "bodies" / f"{name}.npz", **keys)
    return frames
