"""The pages of datasets and models."""

from collections import Counter
from contextlib import suppress
from typing import Any

import pandas as pd
from starlette.exceptions import HTTPException
from starlette.responses import Response

from etch_core.dashboard.charts import curve_figures
from etch_core.dashboard.dataset_changes import changed_recipe, changed_takes
from etch_core.dashboard.operation import promoted_reference
from etch_core.dashboard.visit import Page, Visit, readable
from etch_core.errors import InputError
from etch_core.store.damage import naming_damage
from etch_core.store.files import Store
from etch_core.store.records import ModelVersion
from etch_core.store.tables import read_table
from etch_core.store.versions import AnyVersion, Versions, datasets, decisions, models

_PAGE_SIZE = 20


def datasets_page(visit: Visit) -> Response:
    page, records, damaged = _read_page(visit, versions := datasets(visit.store))
    changes = {}
    for dataset in records.values():
        before = records.get(f"{dataset.name}@{dataset.version - 1}") or _previous(versions, dataset)
        changes[dataset.reference] = Counter(take.change for take in changed_takes(before, dataset))
    return visit.show("datasets.html", page=page, datasets=records.values(), changes=changes, damaged=damaged)


def dataset_page(visit: Visit) -> Response:
    dataset = _asked_for(visit, versions := datasets(visit.store))
    before = _previous(versions, dataset)
    was_aside = {problem.frame_id for problem in before.set_aside} if before else set()
    return visit.show(
        "dataset.html",
        dataset=dataset,
        before=before,
        page=visit.page(changed_takes(before, dataset)),
        recipe=changed_recipe(before, dataset),
        newly_aside=[problem for problem in dataset.set_aside if problem.frame_id not in was_aside],
        still_aside=[problem for problem in dataset.set_aside if problem.frame_id in was_aside],
        runs=[entry.evaluation for entry in visit.snapshot.entries if entry.evaluation.dataset == dataset.reference],
    )


def models_page(visit: Visit) -> Response:
    page, records, damaged = _read_page(visit, models(visit.store))
    promoted = {_promoted(visit.store, name) for name in {model.name for model in records.values()}}
    return visit.show("models.html", page=page, models=records.values(), promoted=promoted, damaged=damaged)


def model_page(visit: Visit) -> Response:
    store = visit.store
    model, decision = _asked_for(visit, models(store)), None
    shown = {version.reference: version for version in (model, _previous(models(store), model)) if version}
    damaged: dict[str, str] = {}
    curves = readable(shown, lambda reference: _curve(store, shown[reference]), damaged)
    with suppress(InputError):
        decision = decisions(store).resolve(model.reference)
    return visit.show(
        "model.html",
        model=model,
        is_promoted=_promoted(store, model.name) == model.reference,
        decision=decision,
        figures=curve_figures(curves) if model.reference in curves else {},
        damaged=damaged,
        runs=[entry.evaluation for entry in visit.snapshot.entries if entry.evaluation.model == model.reference],
    )


def _curve(store: Store, model: ModelVersion) -> pd.DataFrame:
    with naming_damage(store, model.curves.path):
        return read_table(store, model.curves).to_pandas()


def _promoted(store: Store, name: str) -> str | None:
    with suppress(InputError):
        return promoted_reference(store, name)
    return None


def _asked_for(visit: Visit, versions: Versions[AnyVersion]) -> AnyVersion:
    name, _, number = visit.asked("reference").partition("@")
    if number not in map(str, versions.index().get(name, ())):
        raise HTTPException(404, f"There is no {versions.noun} {visit.asked('reference')!r} in this store.")
    return versions.read(name, int(number))


def _previous(versions: Versions[AnyVersion], record: AnyVersion) -> AnyVersion | None:
    with suppress(InputError, ValueError):
        numbers = versions.index(record.name)[record.name]
        return versions.read(record.name, max(number for number in numbers if number < record.version))
    return None


def _read_page(visit: Visit, versions: Versions[AnyVersion]) -> tuple[Page[Any], dict[str, AnyVersion], dict[str, str]]:
    """Each name's newest version comes before any older one. Only this page's records are read."""
    ages = [(age, name, n) for name, numbers in versions.index().items() for age, n in enumerate(reversed(numbers))]
    page, damaged = visit.page(sorted(ages), _PAGE_SIZE), dict[str, str]()
    rows = {f"{name}@{number}": (name, number) for _, name, number in page.rows}
    return page, readable(rows, lambda reference: versions.read(*rows[reference]), damaged), damaged
