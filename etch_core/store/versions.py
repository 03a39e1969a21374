"""Numbered records under a name. A commit creates the next number only if it is free, so none is ever lost."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from etch_core.errors import InputError
from etch_core.store.files import Store
from etch_core.store.records import Attempt, DatasetVersion, Decision, ModelVersion, Promotion, Version
from etch_core.store.references import Reference, check_name

AnyVersion = TypeVar("AnyVersion", bound=Version)


@dataclass(frozen=True)
class Versions(Generic[AnyVersion]):
    store: Store
    noun: str
    kind: type[AnyVersion]

    def path(self, name: str, number: int) -> str:
        return f"{self.noun}s/{check_name(name)}/{number}.json"

    def index(self, name: str | None = None) -> dict[str, list[int]]:
        """The version numbers, rising, of every name or of one."""
        folder = f"{self.noun}s" if name is None else f"{self.noun}s/{check_name(name)}"
        found: dict[str, list[int]] = {}
        for path in self.store.list(folder):
            if match := re.fullmatch(r"\w+/([^/]+)/([0-9]+)\.json", path):
                found.setdefault(match[1], []).append(int(match[2]))
        return {name: sorted(found[name]) for name in sorted(found)}

    def read(self, name: str, number: int) -> AnyVersion:
        record = self.store.read_record(path := self.path(name, number), self.kind)
        # A commit after it would try a taken number for ever.
        if record.version != number:
            raise InputError(f"{self.store.locate(path)} holds version {record.version}. Restore it, or remove it.")
        return record

    def all(self) -> list[AnyVersion]:
        return [self.read(name, number) for name, numbers in self.index().items() for number in numbers]

    def newest_number(self, name: str) -> int:
        """0 if there is none."""
        return self.index(name).get(name, [0])[-1]

    def latest(self, name: str) -> AnyVersion | None:
        return self.read(name, number) if (number := self.newest_number(name)) else None

    def resolve(self, text: str) -> AnyVersion:
        """A bare name is its newest version."""
        reference = Reference.parse(text)
        numbers = self.index(reference.name).get(reference.name)
        if not numbers:
            known = ", ".join(self.index()) or "none"
            raise InputError(f"There is no {self.noun} {reference.name!r} in {self.store.url}. It has: {known}.")
        number = reference.version if isinstance(reference.version, int) else numbers[-1]
        if number not in numbers:
            raise InputError(
                f"The {self.noun} {reference.name!r} has no version {number}; its newest is {numbers[-1]}."
            )
        return self.read(reference.name, number)

    def commit(self, name: str, draft: Callable[[int, AnyVersion | None], AnyVersion]) -> AnyVersion:
        """`draft` makes a record from its number and the newest one, again after each lost race.

        A draft that says the same as the newest version is not stored, and that version is returned.
        """
        while True:
            latest = self.latest(name)
            record = draft(latest.version + 1 if latest else 1, latest)
            if latest and _content(latest) == _content(record):
                return latest
            if self.store.create_record(self.path(name, record.version), record):
                return record


def _content(record: Version) -> dict[str, object]:
    return record.model_dump(exclude=set(Version.model_fields))


def datasets(store: Store) -> Versions[DatasetVersion]:
    return Versions(store, "dataset", DatasetVersion)


def models(store: Store) -> Versions[ModelVersion]:
    return Versions(store, "model", ModelVersion)


def promotions(store: Store) -> Versions[Promotion]:
    return Versions(store, "promotion", Promotion)


def decisions(store: Store) -> Versions[Decision]:
    return Versions(store, "decision", Decision)


def attempts(store: Store) -> Versions[Attempt]:
    return Versions(store, "attempt", Attempt)
