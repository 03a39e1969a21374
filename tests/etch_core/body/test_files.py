import pickle

import fsspec
import numpy as np
import pytest
import smplx
import torch
from smplx.utils import Struct

from benchmarks.second_body_model import second_body
from etch_core.body.files import choose_gender, load_body_model, load_body_models
from etch_core.body.model import BodyParameters, open_body
from etch_core.body.posing import pose_body
from etch_core.body.skeleton import BODY_JOINTS
from etch_core.errors import InputError
from etch_core.fitting.markers import MarkerEstimates
from etch_core.fitting.solver import fit_markers
from etch_core.mesh import lengths
from tests.etch_core.body.mock_models import (
    official_arrays,
    official_npz,
    official_pickle,
    smpl_download,
    smpl_like_body,
    write_archive,
    write_files,
)


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


def saved(folder, name, model):
    return str(write_files(folder, {name: official_npz(model)}) / name)


@pytest.fixture(scope="module")
def gendered_zip(tmp_path_factory):
    clutter = {"smpl/models/regressors_locked_normalized_male.pkl": pickle.dumps({"v2lens": np.eye(3)})}
    path = tmp_path_factory.mktemp("download") / "SMPL_python_v.1.0.0.zip"
    return str(write_archive(path, smpl_download(["female", "male"]) | clutter))


@pytest.mark.parametrize("gender", [None, "neutral", "female", "male"])
def test_the_open_body_serves_every_gender(gender):
    assert load_body_model(None, gender) is choose_gender(load_body_models(None), gender) is open_body()


def test_the_official_zip_gives_each_gender_with_its_landmarks(gendered_zip):
    models = load_body_models(gendered_zip)

    assert set(models) == {"female", "male"}
    for gender, model in models.items():
        true = smpl_like_body(gender)
        assert (model.gender, model.model_type, model.digest) == (gender, "smpl", true.digest)
        misses_m = lengths(model.landmarks.interpolate(true.template) - true.landmarks.interpolate(true.template))
        assert misses_m.mean() < 0.01
        assert load_body_model(gendered_zip, gender).digest == model.digest


@pytest.mark.parametrize("gender", [None, "neutral"])
def test_a_missing_gender_is_an_error_that_lists_what_was_found(gendered_zip, gender):
    with pytest.raises(InputError, match="zip has no neutral model, only female and male"):
        load_body_model(gendered_zip, gender)


@pytest.mark.parametrize(
    ("name", "asked", "gender"),
    [("male.npz", None, "male"), ("male.npz", "male", "male"), ("a.npz", "male", "male"), ("a.npz", None, "neutral")],
)
def test_a_single_file_is_taken_as_given(tmp_path, name, asked, gender):
    assert load_body_model(saved(tmp_path / "models", name, smpl_like_body("male")), asked).gender == gender


@pytest.mark.parametrize(("named", "asked"), [("male", "female"), ("female", "male"), ("neutral", "male")])
def test_one_gender_never_stands_in_for_another(tmp_path, named, asked):
    path = saved(tmp_path, f"SMPL_{named.upper()}.npz", smpl_like_body("male"))

    with pytest.raises(InputError, match=f"no {asked} model, only {named}"):
        load_body_model(path, asked)
    with pytest.raises(InputError, match=f"no {asked} model, only {named}"):
        choose_gender(load_body_models(path), asked)


def test_with_no_gender_asked_the_neutral_model_is_chosen():
    models = {gender: smpl_like_body(gender) for gender in ("male", "neutral")}

    assert choose_gender(models, None).gender == "neutral"


def test_our_own_file_says_its_gender_itself(tmp_path):
    (path := tmp_path / "0123abcd.npz").write_bytes(smpl_like_body("female").to_npz())

    assert load_body_model(str(path)).gender == "female"
    with pytest.raises(InputError, match="no male model, only female"):
        load_body_model(str(path), "male")


def test_a_renamed_copy_is_no_rival_but_another_model_is(tmp_path):
    male = smpl_like_body("male")
    write_files(tmp_path, {"basicmodel_m_lbs_10_207_0_v1.0.0.pkl": official_pickle(male)})
    saved(tmp_path, "SMPL_MALE.npz", male)
    assert load_body_model(str(tmp_path), "male").digest == male.digest

    saved(tmp_path, "v1.1/male/model.npz", smpl_like_body("female"))

    with pytest.raises(InputError, match=r"SMPL_MALE\.npz .* and .*model\.npz .* are different body models"):
        load_body_model(str(tmp_path), "male")


def test_genders_of_different_families_are_not_mixed(tmp_path):
    saved(tmp_path, "smpl/SMPL_MALE.npz", smpl_like_body("male"))
    saved(tmp_path, "smplh/SMPLH_FEMALE.npz", second_body("smplh", "female"))

    with pytest.raises(InputError, match=r"\(male smpl\) and .* \(female smplh\)"):
        load_body_models(str(tmp_path))


@pytest.mark.parametrize("name", ["absent", "absent.pkl", "absent.zip", "fits", "fits/smpl.pkl"])
def test_without_a_model_the_error_names_the_place_the_accepted_files_and_the_site(tmp_path, name):
    write_files(tmp_path, {"fits/smpl.pkl": pickle.dumps({"betas": np.zeros(10)})})

    with pytest.raises(InputError) as raised:
        load_body_model(str(tmp_path / name))

    for part in (str(tmp_path / name), "SMPL_NEUTRAL.pkl", ".zip", "https://smpl.is.tue.mpg.de"):
        assert part in str(raised.value)


def test_a_gender_may_be_spelled_as_in_a_table_and_an_unknown_one_is_refused(tmp_path):
    file = str(write_files(tmp_path, {"smpl.npz": smpl_like_body("female").to_npz()}) / "smpl.npz")

    assert load_body_model(file, "F") is load_body_model(file, "female")
    assert choose_gender({"male": smpl_like_body("male")}, "Male").gender == "male"
    with pytest.raises(InputError, match="The gender is 'unknown'"):
        load_body_model(file, "unknown")


@pytest.mark.parametrize("as_archive", [False, True])
def test_a_model_is_loaded_once_until_its_file_changes(tmp_path, as_archive):
    def publish(gender):
        contents = {"smpl.npz": official_npz(smpl_like_body(gender))}
        return str(write_archive(tmp_path / "a.zip", contents) if as_archive else write_files(tmp_path, contents))

    location = publish("female")
    assert load_body_model(location) is load_body_model(location)

    publish("male")

    assert load_body_model(location).digest == smpl_like_body("male").digest


def test_any_fsspec_file_system_serves(tmp_path):
    url = f"memory://{tmp_path.name}/smpl"
    fsspec.filesystem("memory").pipe_file(f"{url}/male/model.npz", official_npz(smpl_like_body("male")))

    assert load_body_model(url).digest == smpl_like_body("male").digest


@pytest.mark.parametrize("kind", [("smpl", "neutral"), ("smplh", "female"), ("smplx", "male")])
def test_fitted_parameters_replay_through_the_classes_of_smplx(tmp_path, kind):
    true, rng = second_body(*kind), np.random.default_rng(0)
    path = saved(tmp_path, f"{true.gender}.npz", true)
    model = load_body_model(path)
    pose = true.relaxed_pose()
    pose[:BODY_JOINTS] = rng.normal(0, 0.3, (BODY_JOINTS, 3))
    body = pose_body(true, BodyParameters(rng.normal(size=10), pose, np.ones(3))).mesh.vertices
    fit = fit_markers(model, MarkerEstimates.isotropic(true.landmarks.interpolate(body), 0.01), betas=10).parameters

    parts = {"betas": fit.betas, "transl": fit.transl, "global_orient": fit.pose[0], "body_pose": fit.pose[1:]}
    if model.has_hands:
        hands = {"left_hand_pose": fit.pose[-30:-15], "right_hand_pose": fit.pose[-15:]}
        parts |= hands | {"body_pose": fit.pose[1:BODY_JOINTS]}
    # SMPLX reads its file whatever it is given.
    source = {} if model.model_type == "smplx" else {"data_struct": Struct(**official_arrays(true))}
    layer = getattr(smplx, model.model_type.upper())(path, ext="npz", use_pca=False, flat_hand_mean=True, **source)
    with torch.no_grad():
        replay = layer(**{key: torch.tensor(part, dtype=torch.float32).reshape(1, -1) for key, part in parts.items()})

    posed = pose_body(model, fit)
    assert lengths(replay.vertices[0].numpy() - posed.mesh.vertices).max() < 1e-5
    assert lengths(replay.joints[0, : len(pose)].numpy() - posed.joints).max() < 1e-5
