"""The checkpoints of one training, which a rerun with the same data and settings finds again."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass

from etch_core.store.files import Store

FOLDER = "checkpoints"


@dataclass(frozen=True)
class StoredCheckpoints:
    store: Store
    key: str

    def load(self) -> bytes | None:
        """A damaged checkpoint is passed over: it costs only the time to train again."""
        for path in reversed(self._paths()):
            with suppress(FileNotFoundError):
                if _checksum(checkpoint := self.store.read(path)) in path:
                    return checkpoint
        return None

    def save(self, step: int, checkpoint: bytes) -> None:
        path = f"{FOLDER}/{self.key}-{step:012}{_checksum(checkpoint)}.safetensors"
        self.store.create(path, checkpoint)
        self.clear(keep=path)

    def clear(self, keep: str | None = None) -> None:
        for path in self._paths():
            if path != keep:
                self.store.remove(path)

    def _paths(self) -> list[str]:
        return sorted(path for path in self.store.list(FOLDER) if path.startswith(f"{FOLDER}/{self.key}-"))


def _checksum(checkpoint: bytes) -> str:
    return hashlib.sha256(checkpoint).hexdigest()[:20]
