"""Whether given frames were among those that a model was trained on."""

from collections.abc import Collection

from etch_core.datasets.splits import CAPE_GENDERS, DRESS4D_SEQUENCE
from etch_core.store.files import Store
from etch_core.store.records import DatasetVersion, ModelVersion

# Each of these numbers its own people. A folder may hold a copy of any of them.
_SEPARATE_KINDS = {"cape", "4d-dress", "synthetic"}


def seen_scans(store: Store, model: ModelVersion | None) -> set[str]:
    return set(store.read_checked(model.seen_scans).decode().split()) if model else set()


def people_of(dataset: DatasetVersion) -> str:
    """The kind of source that numbered its subjects. The authors' layout holds a copy of 4D-Dress or of CAPE."""
    if dataset.source.kind == "etch":
        if all(DRESS4D_SEQUENCE.fullmatch(shard.sequence) for shard in dataset.shards):
            return "4d-dress"
        if all(shard.subject in CAPE_GENDERS for shard in dataset.shards):
            return "cape"
    return dataset.source.kind


def seen_takes(model: ModelVersion | None, kind: str) -> Collection[tuple[str, str]]:
    """The subjects and sequences that would name the same takes in a source of this kind."""
    return {
        (take.subject, take.sequence)
        for take in (model.seen_takes if model else ())
        if take.kind == kind or not {take.kind, kind} <= _SEPARATE_KINDS
    }
