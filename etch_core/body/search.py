"""Finds the files that may be body models in a file, folder or archive, by their names alone."""

import re
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import PurePosixPath
from typing import IO, get_args

import fsspec

from etch_core.body.model import Gender
from etch_core.errors import InputError

# The largest official file has about 0.5 GB, and the official downloads hold a few dozen files.
MAX_FILE_BYTES = 2 << 30
MAX_FOLDER_DEPTH = 6
MAX_FOLDER_ENTRIES = 20_000
MAX_MODEL_FILES = 100

_MODEL_ENDINGS = (".pkl", ".npz")
_ARCHIVE_ENDINGS = (".zip", ".tar", ".tar.xz", ".tar.gz", ".tgz")
_TELLING_WORDS = re.compile("smpl|mano|model|body", re.IGNORECASE)
_GENDERS: tuple[Gender, ...] = get_args(Gender)


@dataclass(frozen=True)
class ModelFile:
    """Equal to an earlier one only while the file is unchanged, so it can key a cache."""

    filesystem: fsspec.AbstractFileSystem
    path: str
    fingerprint: str
    member: str = ""
    """Its path inside the archive at `path`."""

    @property
    def name(self) -> str:
        return f"{self.path}/{self.member}" if self.member else self.path

    @property
    def gender(self) -> Gender | None:
        """As its name says, as in `SMPL_MALE.pkl` or `basicModel_f_lbs.pkl`, or else its folder, as in `male/`."""
        path = PurePosixPath(self.name)
        for words in (_words(path.stem), [word for word in _words(path.parent.name) if len(word) > 1]):
            genders = [gender for gender in _GENDERS if gender in words or gender[0] in words]
            if len(genders) == 1:
                return genders[0]
        return None

    def read(self) -> bytes:
        with _opened(self) as file:
            data = (_open_member(file, self) if self.member else file).read(MAX_FILE_BYTES)
        if len(data) == MAX_FILE_BYTES:
            raise InputError(f"{self.name} has over {MAX_FILE_BYTES >> 30} GB, which no body model has.")
        return data


def find_model_files(location: str) -> tuple[ModelFile, ...]:
    """A file that is named outright is returned whatever it is called."""
    try:
        filesystem, path = fsspec.url_to_fs(location)
        filesystem.invalidate_cache()
        if filesystem.isdir(path):
            found = _search_folder(filesystem, path)
        else:
            file = _model_file(filesystem, path)
            if not path.lower().endswith(_ARCHIVE_ENDINGS):
                return (file,)
            found = list(_search_archive(file))
    except FileNotFoundError:
        return ()
    except InputError:
        raise
    except Exception as error:  # Each file system has errors of its own.
        raise InputError(f"Cannot look for a body model in {location}: {error}") from error
    # SMPL-X ships each model twice, and the npz is a fifth of the size.
    npz_stems = {file.name[:-4].lower() for file in found if file.name.lower().endswith(".npz")}
    found = [file for file in found if file.name.lower().removesuffix(".pkl") not in npz_stems]
    if len(found) > MAX_MODEL_FILES:
        raise InputError(f"{location} has over {MAX_MODEL_FILES} pkl and npz files. Name the body model's own folder.")
    return tuple(sorted(set(found), key=lambda file: file.name))


def _search_folder(filesystem: fsspec.AbstractFileSystem, root: str) -> list[ModelFile]:
    files = [
        _model_file(filesystem, path)
        for path in _walk(filesystem, root)
        if path.lower().endswith(_MODEL_ENDINGS + _ARCHIVE_ENDINGS) and _may_hold_model(ModelFile(filesystem, path, ""))
    ]
    unpacked = [file for file in files if file.path.lower().endswith(_MODEL_ENDINGS)]
    if any(file.gender for file in unpacked):
        return unpacked
    return unpacked + [member for file in files if file not in unpacked for member in _search_archive(file)]


def _walk(filesystem: fsspec.AbstractFileSystem, root: str) -> Iterator[str]:
    """Unlike fsspec's own walk, this follows links, by which teams share one copy of a model."""
    folders, entries = [root], 0
    for _ in range(MAX_FOLDER_DEPTH):
        listing = [entry for folder in folders for entry in filesystem.ls(folder, detail=True)]
        entries += len(listing)
        if entries > MAX_FOLDER_ENTRIES:
            raise InputError(f"{root} has over {MAX_FOLDER_ENTRIES:,} files. Name the body model's own folder.")
        folders = []
        for entry in listing:
            if PurePosixPath(entry["name"]).name.startswith("."):
                continue
            if entry["type"] == "directory" or (entry.get("islink") and filesystem.isdir(entry["name"])):
                folders.append(entry["name"])
            elif entry["size"] or not entry.get("islink"):
                yield entry["name"]


@lru_cache(maxsize=32)
def _search_archive(archive: ModelFile) -> tuple[ModelFile, ...]:
    with _opened(archive) as file:
        names = zipfile.ZipFile(file).namelist() if _is_zip(archive) else _tar(file).getnames()
    members = [replace(archive, member=name) for name in names if name.lower().endswith(_MODEL_ENDINGS)]
    return tuple(filter(_may_hold_model, members))


def _model_file(filesystem: fsspec.AbstractFileSystem, path: str) -> ModelFile:
    return ModelFile(filesystem, path, filesystem.ukey(path))


def _may_hold_model(file: ModelFile) -> bool:
    name = PurePosixPath(file.name).name
    # macOS leaves a `._` twin beside each file that it packs.
    return not name.startswith(".") and bool(file.gender or _TELLING_WORDS.search(name))


def _words(name: str) -> list[str]:
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return [re.sub("^smpl[hx]?", "", word) for word in re.findall("[a-z0-9]+", spaced)]


@contextmanager
def _opened(file: ModelFile) -> Iterator[IO[bytes]]:
    try:
        with file.filesystem.open(file.path, "rb") as opened:
            yield opened
    except Exception as error:  # Each file system and each kind of compression has errors of its own.
        raise InputError(f"Cannot read {file.name} ({error}). If it is cut off, download it again.") from error


def _is_zip(archive: ModelFile) -> bool:
    return archive.path.lower().endswith(".zip")


def _tar(file: IO[bytes]) -> tarfile.TarFile:
    return tarfile.open(fileobj=file)


def _open_member(file: IO[bytes], source: ModelFile) -> IO[bytes]:
    if _is_zip(source):
        return zipfile.ZipFile(file).open(source.member)
    archive = _tar(file)
    # Asking by name would unpack the whole archive first.
    member = archive.extractfile(next(entry for entry in archive if entry.name == source.member))
    if member is None:
        raise OSError("it is not a plain file")
    return member
