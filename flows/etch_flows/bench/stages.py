"""The stages of the pipeline on scans on disk, each as a call in Python, a command and a flow's parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from etch_core.datasets.assembling import commit_dataset
from etch_core.datasets.building import build_shard
from etch_core.datasets.selection import EVERY_FRAME
from etch_core.datasets.settings import DatasetSettings
from etch_core.datasets.survey import survey_source
from etch_core.evaluation.fitting import fit_shard
from etch_core.evaluation.inference import infer_shard
from etch_core.evaluation.planning import plan_evaluation
from etch_core.evaluation.scores import score_evaluation
from etch_core.evaluation.settings import PAPER_PROTOCOL
from etch_core.fitting.batch import DEFAULT_FIT, fit_scans, plan_batch, write_table
from etch_core.reports.evaluation import write_report
from etch_core.store.bodies import store_body
from etch_core.store.export import export_dataset
from etch_core.store.files import Store
from etch_core.store.lineage import TrainingSettings, commit_model, plan_training
from etch_core.store.references import SHIPPED
from etch_core.store.versions import datasets
from etch_core.training.planned import train_planned
from etch_flows.bench.inputs import scanned_person, write_frame

_PEOPLE, _TAKE_FRAMES = 8, 8
_SAMPLES_A_FRAME = 4


@dataclass(frozen=True)
class Stage:
    name: str
    in_python: Callable[[Store], object]
    arguments: list[str]
    parameters: dict[str, Any] | None
    """None where there is no flow."""
    note: str = ""


def write_source(source: Path, frames: int) -> None:
    for number in range(frames):
        take = f"{('train', 'val')[number % 2]}/take{number // 2 // _TAKE_FRAMES}"
        write_frame(source, f"{take}/{number}", scanned_person(number % _PEOPLE))
    (source / "takes.csv").write_text("subject,split\ntrain,train\nval,val\n")


def stages(source: Path, frames: int, name: str) -> list[Stage]:
    """In an order in which each finds what it needs."""
    scans, bodies, table, out = (str(source / part) for part in ("scans", "bodies", "takes.csv", name))
    settings = DatasetSettings(kind="folder", source=scans, bodies=bodies, table=table)
    dataset = {"name": name, "settings": settings.model_dump(exclude_unset=True)}
    folder = ["folder", scans, "--bodies", bodies, "--table", table, "--name", name]
    tuning, file = TrainingSettings(start=SHIPPED, samples=_SAMPLES_A_FRAME * frames), Path(f"{out}.parquet")
    return [
        Stage("fit", partial(_fit, scans, out), [scans, "--out", out], {"scans": scans, "out": out}),
        Stage("preprocess", partial(_preprocess, name, settings), folder, dataset),
        Stage(
            "train",
            partial(_train, name, tuning),
            [name, "--name", name, "--from", SHIPPED, "--samples", str(tuning.samples)],
            {"name": name, "data": [name], "settings": tuning.model_dump(exclude_unset=True)},
            f"{tuning.samples} samples",
        ),
        Stage(
            "evaluate",
            partial(_evaluate, name),
            [name, "--model", name],
            {"dataset": name, "model": name},
            "half of the frames are val",
        ),
        Stage("refresh", partial(_refresh, name, settings), folder, dataset, "nothing is new"),
        Stage("export", partial(_export, name, file), [name, str(file)], None),
    ]


def _unwatched(amount: float) -> None:
    pass


def _fit(scans: str, out: str, store: Store) -> None:
    batch, todo, found = plan_batch(store, scans, out, DEFAULT_FIT)
    fit_scans(store, batch, [(claim, None) for claim in todo], _unwatched)
    write_table(batch, found)


def _preprocess(name: str, settings: DatasetSettings, store: Store) -> None:
    survey = survey_source(store, name, settings, EVERY_FRAME)
    store_body(store, *survey.models)
    shards = [build_shard(store, survey.source, plan, _unwatched) for plan in survey.plans]
    commit_dataset(store, name, survey.record, survey.recipe, shards, max_bad_share=0)


def _train(name: str, settings: TrainingSettings, store: Store) -> None:
    plan = plan_training(store, name, [name], settings)
    commit_model(store, plan, train_planned(store, plan, _unwatched, "cpu"))


def _evaluate(name: str, store: Store) -> None:
    plan = plan_evaluation(store, name, name, PAPER_PROTOCOL, EVERY_FRAME)
    for job in plan.jobs:
        infer_shard(store, job.inference, _unwatched)
        fit_shard(store, job, _unwatched)
    write_report(store, score_evaluation(store, plan))


def _refresh(name: str, settings: DatasetSettings, store: Store) -> None:
    """All that a refresh has to do in order to find that nothing is new."""
    survey_source(store, name, settings, EVERY_FRAME)
    plan_evaluation(store, name, name, PAPER_PROTOCOL, EVERY_FRAME)


def _export(name: str, file: Path, store: Store) -> None:
    export_dataset(store, datasets(store).resolve(name), file, _unwatched)
