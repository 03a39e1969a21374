"""Finished evaluations. The record is written last, so it marks its metrics and report as complete."""

from etch_core.store.files import Store
from etch_core.store.records import Evaluation


def commit_evaluation(store: Store, evaluation: Evaluation) -> Evaluation:
    store.create_record(_path(evaluation.id), evaluation)
    return store.read_record(_path(evaluation.id), Evaluation)


def find_evaluation(store: Store, evaluation_id: str) -> Evaluation | None:
    """One whose report has been deleted counts as not found, so that it is made again."""
    if not store.exists(_path(evaluation_id)):
        return None
    evaluation = store.read_record(_path(evaluation_id), Evaluation)
    files = (evaluation.metrics_path, evaluation.report_path, *evaluation.table_paths.values())
    return evaluation if all(map(store.exists, files)) else None


def all_evaluations(store: Store) -> list[Evaluation]:
    """Oldest first."""
    found = [store.read_record(path, Evaluation) for path in store.list("evaluations") if path.endswith(".json")]
    return sorted(found, key=lambda evaluation: evaluation.created)


def _path(evaluation_id: str) -> str:
    return f"evaluations/{evaluation_id}.json"
