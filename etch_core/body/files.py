"""The user's own body models, from a file, a folder or an official download, on any fsspec file system.

One gender never stands in for another. The exceptions say so themselves: the open body covers every gender, and a file
whose name gives no gender is what the caller says it is.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

from etch_core.body.model import BodyModel, Gender, open_body, spelled_gender
from etch_core.body.parsing import NotABodyModelError, parse_body_model
from etch_core.body.search import MAX_FOLDER_DEPTH, ModelFile, find_model_files
from etch_core.errors import InputError

ACCEPTED_FILES = (
    "--body-model takes a .pkl or .npz file of SMPL, SMPL-H or SMPL-X (such as basicmodel_m_lbs_10_207_0_v1.1.0.pkl, "
    "SMPL_NEUTRAL.pkl, SMPLX_FEMALE.npz or male/model.npz), a folder of them, or the official .zip or .tar.xz. "
    "Register and download at https://smpl.is.tue.mpg.de (SMPL), https://mano.is.tue.mpg.de (SMPL-H) or "
    "https://smpl-x.is.tue.mpg.de (SMPL-X)."
)


def load_body_model(location: str | None, gender: Gender | None = None) -> BodyModel:
    """No location gives the open body. The same object comes back for as long as its file is unchanged."""
    if location is None:
        return open_body()
    return _load_one(location, find_model_files(location), _checked(gender))


def load_body_models(location: str | None) -> dict[Gender, BodyModel]:
    """Every gender found. A file whose name gives no gender counts as neutral."""
    if location is None:
        return {"neutral": open_body()}
    return dict(_load_all(location, find_model_files(location), "neutral"))


def choose_gender(
    models: Mapping[Gender, BodyModel], gender: Gender | None, origin: str = "The body model"
) -> BodyModel:
    """With no gender asked: the neutral model, or else the only one."""
    if (wanted := _checked(gender) or "neutral") in models:
        return models[wanted]
    first = next(iter(models.values()))
    if first.model_type == "open" or (gender is None and len(models) == 1):
        return first
    raise InputError(
        f"{origin} has no {wanted} model, only {' and '.join(sorted(models))}. "
        "Ask for a gender that it has (with --gender, or in the --table of a folder source), "
        f"or give --body-model a folder or download with the {wanted} one."
    )


def _checked(gender: str | None) -> Gender | None:
    """Python callers pass any text, and a model whose file names no gender would keep it as its own."""
    if gender and not spelled_gender(gender):
        raise InputError(f"The gender is {gender!r}. Give female, male or neutral.")
    return spelled_gender(gender or "")


@lru_cache(maxsize=6)
def _load_one(location: str, files: tuple[ModelFile, ...], gender: Gender | None) -> BodyModel:
    wanted = gender or "neutral"
    # The files of other genders are large, and are read only if this one is missing.
    models, _ = _load_each([file for file in files if file.gender == wanted], wanted)
    return models.get(wanted) or choose_gender(_load_all(location, files, wanted), gender, location)


@lru_cache(maxsize=2)
def _load_all(location: str, files: tuple[ModelFile, ...], gender_of_unnamed: Gender) -> dict[Gender, BodyModel]:
    models, passed_over = _load_each([file for file in files if file.gender], gender_of_unnamed)
    if not models:
        models, unnamed_passed_over = _load_each([file for file in files if not file.gender], gender_of_unnamed)
        passed_over += unnamed_passed_over
    if not models:
        searched = f"Found no body model at {location}, in {MAX_FOLDER_DEPTH} levels of folders or in their archives."
        raise InputError(" ".join([searched, *passed_over[:3], ACCEPTED_FILES]))
    return models


def _load_each(files: list[ModelFile], gender_of_unnamed: Gender) -> tuple[dict[Gender, BodyModel], list[str]]:
    """The models among the files, and why the other files are none."""
    found: dict[Gender, tuple[ModelFile, BodyModel]] = {}
    passed_over = []
    for file in files:
        try:
            model = _load_file(file, file.gender or gender_of_unnamed)
        except NotABodyModelError as error:
            passed_over.append(str(error))
            continue
        for other_file, other in found.values():
            if other.model_type != model.model_type or (other.gender == model.gender and other.digest != model.digest):
                raise InputError(
                    f"{other_file.name} ({other.gender} {other.model_type}) and {file.name} ({model.gender} "
                    f"{model.model_type}) are different body models. Name one file, or a folder with one kind."
                )
        found.setdefault(model.gender, (file, model))
    return {gender: model for gender, (_, model) in found.items()}, passed_over


@lru_cache(maxsize=6)
def _load_file(file: ModelFile, gender: Gender) -> BodyModel:
    model = parse_body_model(file.read(), file.name, gender)
    if len(model.landmarks):
        return model
    # Registration's libraries take a third of a second to import, and the open body never needs them.
    from etch_core.body.landmark_cache import cached_landmarks

    return replace(model, landmarks=cached_landmarks(model, file.name))
