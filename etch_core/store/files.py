"""A store's files, in a folder or on S3. A file appears whole or not at all, and is never changed."""

import hashlib
import json
import os
import re
import uuid
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TypeVar

import fsspec

from etch_core.errors import InputError
from etch_core.store.records import FORMAT, Record, StoredFile

DEFAULT_STORE = "etch-store"
MARKER = "etch-store.json"
# A login, whose password may itself hold a slash, or a signed query.
URL_WITH_SECRET = r"://([^/]*@|[^/]*:.*@|.*\?.*=)"
AnyRecord = TypeVar("AnyRecord", bound=Record)
_PATH = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*", re.ASCII)


def absolute_url(location: str) -> str:
    """The same place for a worker that runs in another folder."""
    if "://" not in location:
        return os.path.normpath(Path(location).expanduser().absolute())
    if re.search(URL_WITH_SECRET, location):
        raise InputError("A URL must not hold credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead.")
    return location.removeprefix("file://")


def store_url(location: str | None) -> str:
    url = absolute_url(location or os.environ.get("ETCH_STORE") or DEFAULT_STORE).rstrip("/")
    if "://" in url and not url.startswith("s3://"):
        raise InputError(f"{url}: a store is a folder or an s3:// URL.")
    return url


@dataclass(frozen=True)
class Store:
    url: str

    @classmethod
    def open(cls, location: str | None = None, *, create: bool = False) -> "Store":
        if store := cls.find(location, create=create):
            return store
        raise InputError(f"There is no store at {store_url(location)}. Give --store, or run `etch preprocess` first.")

    @classmethod
    def find(cls, location: str | None, *, create: bool = False) -> "Store | None":
        """With no location, looks at `ETCH_STORE` or else `./etch-store`."""
        store = cls(store_url(location))
        try:
            if not store.exists(MARKER):
                if not create:
                    return None
                store._initialise()
            store.read_record(MARKER, Record)
        except InputError:
            raise
        except Exception as error:  # S3's client has errors of its own for missing keys and unreachable servers.
            raise InputError(f"{store.url} cannot be used as a store: {error}") from error
        return store

    def locate(self, path: str) -> str:
        if not _PATH.fullmatch(path):
            raise InputError(f"{path!r} is not a path inside the store {self.url}.")
        return f"{self.url}/{path}"

    def exists(self, path: str) -> bool:
        # `fs.exists` would also answer "no" when S3 is out of reach.
        try:
            self._fs.info(self.locate(path))
        except FileNotFoundError:
            return False
        return True

    def modified(self, path: str) -> datetime:
        modified: datetime = self._fs.modified(self.locate(path))
        return modified

    def list(self, folder: str) -> dict[str, int]:
        """The size of each file under a folder, by path, from one listing."""
        root = self._fs._strip_protocol(self.url)
        found = self._fs.find(self.locate(folder), detail=True)
        sizes = {name.removeprefix(f"{root}/"): info["size"] for name, info in found.items()}
        return {path: size for path, size in sizes.items() if _PATH.fullmatch(path)}

    def read(self, path: str) -> bytes:
        return bytes(self._fs.cat_file(self.locate(path)))

    def read_checked(self, file: StoredFile) -> bytes:
        try:
            data = self.read(file.path)
        except FileNotFoundError:
            raise InputError(f"{self.locate(file.path)} is missing. Restore it, or make it again.") from None
        if describe(file.path, data) != file:
            raise InputError(f"{self.locate(file.path)} is damaged. Restore it, or delete it and make it again.")
        return data

    def read_record(self, path: str, kind: type[AnyRecord]) -> AnyRecord:
        try:
            fields = json.loads(self.read(path))
            if (found := fields["format"]) <= FORMAT:
                return kind.model_validate(fields)
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f"{self.locate(path)} is damaged. Restore it from a backup.") from error
        raise InputError(f"{self.locate(path)} has format {found}; this release reads up to {FORMAT}. Upgrade etch.")

    def create(self, path: str, data: bytes) -> bool:
        """Writes the file unless it exists. Of several writers, exactly one gets True."""
        if self._on_s3:
            return self._create_on_s3(self.locate(path), data)
        target, draft = Path(self.locate(path)), Path(self.locate(f"drafts/{uuid.uuid4().hex}.part"))
        for folder in (target.parent, draft.parent):
            folder.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            # Unlike a rename, a link fails where the name is taken.
            os.link(draft, target)
        except FileExistsError:
            return False
        finally:
            draft.unlink(missing_ok=True)
        return True

    def create_record(self, path: str, record: Record) -> bool:
        return self.create(path, record.model_dump_json(indent=1).encode())

    def add(self, folder: str, data: bytes, suffix: str) -> StoredFile:
        """Stores bytes under their own hash."""
        file = describe(f"{folder}/{hashlib.sha256(data).hexdigest()[:32]}{suffix}", data)
        if not self.exists(file.path):
            self.create(file.path, data)
        return file

    def touch(self, path: str) -> None:
        self._fs.touch(self.locate(path))

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._fs.rm_file(self.locate(path))

    def open_file(self, path: str) -> fsspec.spec.AbstractBufferedFile:
        """For reading a few columns of a Parquet file without fetching the rest."""
        return self._fs.open(self.locate(path), **({"cache_type": "none"} if self._on_s3 else {}))

    @property
    def _on_s3(self) -> bool:
        return self.url.startswith("s3://")

    @property
    def _fs(self) -> fsspec.AbstractFileSystem:
        if self._on_s3:
            return fsspec.filesystem("s3", use_listings_cache=False)
        return fsspec.filesystem("file", auto_mkdir=True)

    def _create_on_s3(self, url: str, data: bytes) -> bool:
        try:
            self._fs.pipe_file(url, data, mode="create")
        except OSError as error:
            # s3fs raises FileExistsError for Amazon's refusal, and a plain OSError for that of other servers.
            code = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
            if isinstance(error, FileExistsError) or code in ("PreconditionFailed", "ConditionalRequestConflict"):
                return False
            raise
        return True

    def _initialise(self) -> None:
        with suppress(FileNotFoundError):
            names = {path.rstrip("/").rpartition("/")[2] for path in self._fs.ls(self.url, detail=False)}
            # A second process may be making the store at this moment.
            if MARKER not in names and any(not name.startswith((".", "drafts", "lost+found")) for name in names):
                raise InputError(
                    f"{self.url} holds other files, which `etch gc` must never meet. Give an empty folder."
                )
        self.create_record(MARKER, Record())
        if self.create_record(MARKER, Record()):
            self.remove(MARKER)
            raise InputError(f"{self.url} ignores conditional writes, so commits could be lost. Use another server.")


def describe(path: str, data: bytes) -> StoredFile:
    return StoredFile(path=path, sha256=hashlib.sha256(data).hexdigest(), size=len(data))
