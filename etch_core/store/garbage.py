"""Removes the files that no record refers to."""

import re

from etch_core.store.bodies import faces_path
from etch_core.store.evaluations import all_evaluations
from etch_core.store.files import Store
from etch_core.store.leases import collector_lease, is_held
from etch_core.store.versions import datasets, models

_FOLDERS = (
    "shards", "faces", "bodies", "weights", "seen", "curves", "inferences", "fits", "metrics", "reports", "drafts",
    "checkpoints",
)  # fmt: skip
# Whatever else a user keeps in these folders is not ours to delete.
_OUR_FILE = re.compile(
    r"\w+/[0-9a-f]{32}(-[0-9a-f]{32})?\.(?!ply|png|npz)\w+|bodies/[0-9a-f]{32}\.npz|faces/[0-9a-f]{16}\.npy"
)


def collect_garbage(store: Store, *, keep_versions: int | None = None, dry_run: bool = False) -> dict[str, int]:
    """Returns the size of each removed file, by path.

    With `keep_versions`, a dataset's older versions go too, unless a model or an evaluation records them.
    """
    with collector_lease(store) as own_lease:
        all_models, evaluations = models(store).all(), all_evaluations(store)
        recorded = {data.dataset for model in all_models for data in model.data} | {e.dataset for e in evaluations}
        versions = datasets(store)
        numbers, manifest_sizes = versions.index(), store.list("datasets")
        garbage: dict[str, int] = {}
        live: set[str] = set()
        for dataset in versions.all():
            is_old = keep_versions and dataset.version not in numbers[dataset.name][-keep_versions:]
            if is_old and dataset.reference not in recorded:
                path = versions.path(dataset.name, dataset.version)
                garbage[path] = manifest_sizes[path]
                continue
            live.update(body.path for body in dataset.bodies)
            for shard in dataset.shards:
                live.update([shard.file.path, *map(faces_path, shard.topologies)])
        for model in all_models:
            live.update([model.weights.path, model.seen_scans.path, model.curves.path])
        for evaluation in evaluations:
            live.update([evaluation.weights.path, evaluation.metrics_path, evaluation.report_path, *evaluation.work])
            live.update(body.path for body in evaluation.protocol.bodies)
            live.update(evaluation.table_paths.values())

        live.update(lease for lease in store.list("leases") if is_held(store, lease, own_lease))
        for folder in (*_FOLDERS, "leases"):
            files = store.list(folder)
            garbage |= {path: size for path, size in files.items() if _OUR_FILE.fullmatch(path) and path not in live}
        if not dry_run:
            # Manifests come first, so an interrupted run leaves no version without its shards.
            for path in garbage:
                store.remove(path)
        return garbage
