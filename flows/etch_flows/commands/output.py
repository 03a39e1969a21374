"""What the commands print."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table

from etch_core.store.files import Store
from etch_core.store.records import DatasetVersion, Evaluation

_METRICS = {
    "v2v_cm": "V2V {:.3f} cm",
    "surface_distance_cm": "surface distance {:.3f} cm (no V2V: the bodies are different meshes)",
    "mpjpe_cm": "MPJPE {:.3f} cm",
}
_EXAMPLES = 5


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*headings, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    # So wide that no name is ever cut short, and without markup, so that names stay text.
    Console(markup=False, emoji=False, highlight=False, width=10_000).print(table)


def print_some(title: str, lines: Sequence[str]) -> None:
    if lines:
        more = [f"and {len(lines) - _EXAMPLES:,} more"] if len(lines) > _EXAMPLES else []
        print(f"{title} ({len(lines):,}):", *lines[:_EXAMPLES], *more, sep="\n  ")


def dataset_summary(dataset: DatasetVersion) -> str:
    splits = f"{dataset.frames('train'):,} train, {dataset.frames('dev'):,} dev, {dataset.frames('val'):,} val"
    unlabelled = dataset.frames() - sum(shard.frames_with_truth for shard in dataset.shards)
    notes = {"without a true body": unlabelled, "set aside": len(dataset.set_aside)}
    return f"{dataset.frames():,} frames ({splits})" + "".join(f", {n:,} {note}" for note, n in notes.items() if n)


def evaluation_summary(evaluation: Evaluation) -> str:
    score = evaluation.scores["all"]
    means = []
    for name, text in _METRICS.items():
        if (mean := score.means[name]) is not None:
            count = score.counts.get(name, score.scored)
            means.append(text.format(mean) + f" on only {count:,} of the frames" * (count < score.scored))
    counts = f"{score.scored:,} frames scored, {score.failed:,} failed"
    if score.missing:
        counts += f", {score.missing:,} missing"
    if unscored := score.frames - score.scored - score.failed - score.missing:
        counts += f", {unscored:,} fitted without a true body"
    return f"{', '.join(means) or 'no scores'} ({counts}{'; partial split' if evaluation.partial_split else ''})"


def print_evaluation(store: Store, evaluation: Evaluation) -> None:
    print(f"{evaluation.model} on {evaluation.dataset}: {evaluation_summary(evaluation)}")
    if not evaluation.predictions:
        print(f"Subjects seen in training: {len(evaluation.seen_subjects)} of {len(evaluation.subjects)}")
    for note in evaluation.notes:
        print(note)
    print("Deviations from the paper's protocol:", *evaluation.deviations or ["none"], sep="\n  ")
    print(f"Metrics: {store.locate(evaluation.metrics_path)}")
    print(f"Report: {store.locate(evaluation.report_path)}")
