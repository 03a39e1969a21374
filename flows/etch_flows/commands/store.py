"""The commands that look after the store. They start no server."""

from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators
from rich.filesize import decimal

from etch_core.errors import InputError
from etch_core.store import models as stored_models
from etch_core.store.evaluations import all_evaluations
from etch_core.store.export import export_dataset
from etch_core.store.files import Store
from etch_core.store.garbage import collect_garbage
from etch_core.store.leases import job_lease
from etch_core.store.records import DatasetVersion, Evaluation, ModelVersion, Record
from etch_core.store.references import Reference
from etch_core.store.versions import datasets, decisions, models
from etch_flows.commands.output import dataset_summary, evaluation_summary, print_evaluation, print_table
from etch_flows.progress import progress

StoreUrl = Annotated[str | None, Parameter(help="A folder or s3:// URL. By default ETCH_STORE, or else ./etch-store.")]
_SHORT_ID = 8


def list_store(*, store: StoreUrl = None) -> None:
    opened = Store.open(store)
    promoted = {name: stored_models.promoted_version(opened, name) for name in models(opened).index()}
    rows = [("dataset", d.reference, _when(d), dataset_summary(d)) for d in datasets(opened).all()]
    rows += [
        ("model", m.reference, _when(m), _training(m) + ("; promoted" if promoted[m.name] == m.version else ""))
        for m in models(opened).all()
    ]
    rows += [
        ("evaluation", e.id[:_SHORT_ID], _when(e), f"{e.model} on {e.dataset}: {evaluation_summary(e)}")
        for e in all_evaluations(opened)
    ]
    print_table(("Kind", "Reference", "Made (UTC)", "Summary"), rows)


def inspect(reference: str, *, json: bool = False, store: StoreUrl = None) -> None:
    """
    Parameters
    ----------
    reference
        A dataset, a model, or the start of an evaluation's id.
    json
        Print each whole record, one a line.
    """
    opened = Store.open(store)
    for record in _find(opened, reference):
        if json:
            print(record.model_dump_json())
        elif isinstance(record, Evaluation):
            print_evaluation(opened, record)
        elif isinstance(record, DatasetVersion):
            print_table(("Dataset", record.reference), _dataset_facts(record) + _record_facts(record))
        else:
            print_table(("Model", record.reference), _model_facts(opened, record) + _record_facts(record))


def promote(reference: str, *, store: StoreUrl = None) -> None:
    """
    Parameters
    ----------
    reference
        The version, as name@version or name@latest. An older one rolls back.
    """
    model = stored_models.promote(Store.open(store), reference)
    print(f"{model.name} now means {model.reference}.")


def export(dataset: str, file: Path, *, store: StoreUrl = None) -> None:
    """
    Parameters
    ----------
    dataset
        A reference: name or name@version.
    file
        The .parquet file to write.
    """
    opened = Store.open(store)
    with ExitStack() as stack:
        # Someone who may only read the store cannot take a lease, and can still export.
        with suppress(OSError):
            stack.enter_context(job_lease(opened))
        version = datasets(opened).resolve(dataset)
        export_dataset(opened, version, file, stack.enter_context(progress("Exporting", version.frames(), "frames")))
    print(f"Wrote the {version.frames():,} frames of {version.reference} to {file}.")


def gc(
    *,
    keep_versions: Annotated[int | None, Parameter(validator=validators.Number(gte=1))] = None,
    dry_run: bool = False,
    store: StoreUrl = None,
) -> None:
    """
    Parameters
    ----------
    keep_versions
        Also remove all but this many newest versions of each dataset, unless a model or an evaluation records them.
    dry_run
        Only list what would be removed.
    """
    garbage = collect_garbage(Store.open(store), keep_versions=keep_versions, dry_run=dry_run)
    verb = "Would remove" if dry_run else "Removed"
    print(
        f"{verb} {len(garbage):,} files, {decimal(sum(garbage.values()))}.", *(garbage if dry_run else ()), sep="\n  "
    )


def _find(store: Store, reference: str) -> list[DatasetVersion | ModelVersion | Evaluation]:
    """A dataset and a model may share a name."""
    name = Reference.parse(reference).name
    found: list[DatasetVersion | ModelVersion | Evaluation] = []
    refusals = []
    for versions, resolve in (
        (datasets(store), datasets(store).resolve),
        (models(store), partial(stored_models.resolve_model, store)),
    ):
        if versions.index(name):
            try:
                found.append(resolve(reference))
            except InputError as refusal:
                refusals.append(str(refusal))
    found = found or [evaluation for evaluation in all_evaluations(store) if evaluation.id.startswith(reference)]
    if not found:
        raise InputError(" ".join(refusals) or f"{store.url} has no {reference!r}. `etch list` shows what it has.")
    return found


def _when(record: Record) -> str:
    return f"{record.created:%Y-%m-%d %H:%M}"


def _training(model: ModelVersion) -> str:
    data = ", ".join(f"{part.dataset}:{part.weight:g}" for part in model.data)
    return f"{model.duration} on {data}, from {' <- '.join(model.ancestors) or 'scratch'}"


def _record_facts(record: Record) -> list[tuple[str, str]]:
    return [("made (UTC)", _when(record)), ("code", record.code), ("format", str(record.format))]


def _dataset_facts(dataset: DatasetVersion) -> list[tuple[str, str]]:
    source = dataset.source
    return [
        ("frames", dataset_summary(dataset)),
        ("shards", f"{len(dataset.shards):,}, {decimal(sum(shard.file.size for shard in dataset.shards))}"),
        ("source", f"{source.kind}, {source.url}"),
        *((option.replace("_", " ") + " given", value) for option, value in source.options.items()),
        *((f"only {field}", ", ".join(names)) for field, names in source.selection.items()),
        ("protocol", source.protocol),
        ("settings", str(dataset.settings)),
        *(("body model", f"{body.model_type}, {body.gender}, {body.digest}") for body in dataset.bodies),
        ("subsets from", str(dataset.subset_thresholds)),
        *(("missing", take) for take in source.missing),
        *(("set aside", f"{problem.frame_id}: {problem.reason}") for problem in dataset.set_aside),
    ]


def _model_facts(store: Store, model: ModelVersion) -> list[tuple[str, str]]:
    subjects = sorted({take.subject for take in model.seen_takes})
    is_decided = model.version in decisions(store).index(model.name).get(model.name, ())
    decided = [decisions(store).read(model.name, model.version)] if is_decided else []
    return [
        ("training", _training(model)),
        ("recipe", f"{model.network}, seed {model.seed}"),
        (
            "promoted",
            f"{model.name}@{version}" if (version := stored_models.promoted_version(store, model.name)) else "none",
        ),
        *((f"against {decision.rival}", decision.reason) for decision in decided),
        ("has seen", f"{len(model.seen_takes):,} sequences of {', '.join(subjects)}"),
        ("weights", store.locate(model.weights.path)),
        ("curves", store.locate(model.curves.path)),
    ]
