"""A source's files, on disk or anywhere that fsspec reaches. A zip in a path counts as a folder."""

import hashlib
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import fsspec

from etch_core.errors import InputError
from etch_core.locations import filesystem
from etch_core.mesh import Mesh
from etch_core.scans.reading import MALFORMED, MAX_FILE_BYTES, parse_scan
from etch_core.store.files import MARKER


def fingerprint(*stamps: str) -> str:
    return hashlib.sha256("|".join(stamps).encode(errors="surrogateescape")).hexdigest()[:24]


@dataclass(frozen=True)
class Tree:
    """Paths are relative to `url`, with forward slashes. Hidden files and folders are passed over."""

    url: str

    def locate(self, path: str) -> str:
        return f"{self.url}/{path}".rstrip("/")

    def path_of(self, uri: str) -> str:
        return uri.removeprefix(f"{self.url}/")

    def require_mounted(self) -> None:
        if not self.names():
            raise InputError(f"{self.url} is not a folder, or is empty. Check the path, and that it is mounted.")

    def names(self, folder: str = "") -> list[str]:
        """What lies directly in a folder. Nothing, if it is no folder."""
        fs, location = self._resolve(folder)
        with _listing(self.locate(folder)):
            paths = [path.rstrip("/") for path in fs.ls(location, detail=False)]
            return sorted(name for path in paths if path != location and not _hidden(name := path.rpartition("/")[2]))
        return []

    def files(self, folder: str, suffixes: tuple[str, ...]) -> dict[str, str]:
        """Files at any depth, by path from `folder`, each with a stamp that changes when the file does."""
        found: dict[str, str] = {}
        fs, location = self._resolve(folder)
        with _listing(self.locate(folder)):
            if zipped := self._zipped(folder):
                archive, inner = zipped
                prefix = f"{inner}/".lstrip("/")
                members = [member for member in archive.infolist() if member.filename.startswith(prefix)]
                found = {member.filename[len(prefix) :]: f"{member.file_size}:{member.CRC}" for member in members}
            elif "file" in fs.protocol:
                return dict(_walk_disk(location, "", suffixes))
            else:
                infos = fs.find(location, detail=True).items()
                found = {path.removeprefix(f"{location}/"): _stamp(info) for path, info in infos if path != location}
        visible = (path for path in found if not any(map(_hidden, path.split("/"))))
        return {path: found[path] for path in visible if path.lower().endswith(suffixes)}

    def has(self, path: str) -> bool:
        fs, location = self._resolve(path)
        try:
            if zipped := self._zipped(path):
                return zipped[1] in zipped[0].NameToInfo
            # Unlike `exists`, `info` does not answer "no" when the storage is out of reach.
            return bool(fs.info(location)["type"] == "file")
        except (FileNotFoundError, NotADirectoryError):
            return False

    def read(self, path: str) -> bytes:
        fs, location = self._resolve(path)
        with self._reading(path):
            if not (zipped := self._zipped(path)):
                return bytes(fs.cat_file(location))
            archive, inner = zipped
            try:
                if archive.getinfo(inner).file_size > MAX_FILE_BYTES // 8:
                    raise ValueError("it unpacks to over a gigabyte")
                return archive.read(inner)
            except KeyError:
                raise FileNotFoundError(path) from None
            except MALFORMED as error:
                raise InputError(f"{self.locate(path)} cannot be unpacked: {error}. Download it again.") from error

    def scan(self, path: str) -> Mesh:
        fs, location = self._resolve(path)
        with self._reading(path), fs.open(location) as file:
            return parse_scan(file, self.locate(path))

    def _resolve(self, path: str) -> tuple[fsspec.AbstractFileSystem, str]:
        fs = filesystem(self.url)
        return fs, fs._strip_protocol(self.locate(path))

    def _zipped(self, path: str) -> tuple[zipfile.ZipFile, str] | None:
        outer, is_zipped, inner = f"{path}/".partition(".zip/")
        if not is_zipped:
            return None
        fs, location = self._resolve(f"{outer}.zip")
        if (info := fs.info(location))["type"] != "file":
            return None
        try:
            return _open_zip(fs, location, _stamp(info)), inner.rstrip("/")
        except zipfile.BadZipFile as error:
            raise InputError(f"{self.locate(outer)}.zip is cut off or is no zip. Download it again.") from error

    @contextmanager
    def _reading(self, path: str) -> Iterator[None]:
        """Only a file that is absent is the frame's fault. A failure of the storage must not set frames aside."""
        try:
            yield
        except FileNotFoundError as error:
            if not self.names():
                raise OSError(f"{self.url} has gone away. Check that it is mounted.") from error
            raise InputError(f"{self.locate(path)} is missing. Download or copy it again.") from error


@contextmanager
def _listing(url: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        raise InputError(f"{url} cannot be listed: {error}. Check its permissions.") from error


def _hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX"))


def _stamp(info: dict[str, Any]) -> str:
    return f"{info['size']}:{info.get('ETag') or info.get('mtime') or info.get('created')}"


def disk_stamp(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}"


def _walk_disk(folder: str, prefix: str, suffixes: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """fsspec's own walk follows no links, hides errors, and takes five times as long."""
    with os.scandir(folder) as scanned:
        entries = [entry for entry in scanned if not _hidden(entry.name)]
    # The default store lies in the working folder, which may well be that of the scans.
    if prefix and any(entry.name == MARKER for entry in entries):
        return
    for entry in entries:
        try:
            if entry.is_dir():
                if not (entry.is_symlink() and Path(folder).resolve().is_relative_to(Path(entry.path).resolve())):
                    yield from _walk_disk(entry.path, f"{prefix}{entry.name}/", suffixes)
            elif entry.name.lower().endswith(suffixes):
                yield prefix + entry.name, disk_stamp(entry.stat())
            elif entry.is_symlink() and "." not in entry.name:
                entry.stat()
        except FileNotFoundError:
            if entry.is_symlink():
                raise InputError(f"{entry.path} links to nothing. Mount its target, or remove the link.") from None


@lru_cache(maxsize=4)
def _open_zip(fs: fsspec.AbstractFileSystem, location: str, stamp: str) -> zipfile.ZipFile:
    """Kept open while the stamp holds, since reading a subject's index takes longer than reading a frame."""
    return zipfile.ZipFile(fs.open(location, block_size=1 << 18))
