"""One request: what it asks for, and the store as it is at that moment."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse

from etch_core.dashboard.catalogue import Catalogue, Snapshot
from etch_core.errors import InputError
from etch_core.evaluation.runs import Run
from etch_core.reports.rendering import render
from etch_core.store.files import Store

Item = TypeVar("Item")
PAGE_SIZE = 50


def readable(names: Iterable[str], read: Callable[[str], Item], damaged: dict[str, str]) -> dict[str, Item]:
    """By name. What cannot be read is added to `damaged`, with the cause."""
    found = {}
    for name in names:
        try:
            found[name] = read(name)
        except InputError as error:
            damaged[name] = str(error)
    return found


@dataclass(frozen=True)
class Page(Generic[Item]):
    rows: Sequence[Item]
    number: int
    pages: int
    total: int


@dataclass(frozen=True)
class Visit:
    request: Request
    catalogue: Catalogue

    @property
    def store(self) -> Store:
        return self.catalogue.store

    @cached_property
    def snapshot(self) -> Snapshot:
        return self.catalogue.look()

    def asked(self, name: str) -> str:
        return str(self.request.path_params.get(name, self.request.query_params.get(name, "")))

    def choice(self, name: str, choices: Collection[str]) -> str | None:
        if (value := self.asked(name)) and value not in choices:
            raise HTTPException(404, f"There is no {name} {value!r} here.")
        return value or None

    def run(self, run_id: str) -> Run:
        for entry in self.snapshot.entries:
            if entry.evaluation.id == run_id:
                return self.catalogue.run(entry)
        if run_id in self.snapshot.damaged:
            raise InputError(self.snapshot.damaged[run_id])
        raise HTTPException(404, f"There is no run {run_id!r} in this store.")

    def page(self, rows: Sequence[Item], size: int = PAGE_SIZE) -> Page[Item]:
        pages = max(1, -(-len(rows) // size))
        number = int(self.choice("page", list(map(str, range(1, pages + 1)))) or 1)
        return Page(rows[(number - 1) * size : number * size], number, pages, len(rows))

    def show(self, template: str, status: int = 200, /, **values: object) -> HTMLResponse:
        place = {"path": self.request.url.path, "query": dict(self.request.query_params), "store": self.store.url}
        return HTMLResponse(render(template, live=True, **place, **values), status)
