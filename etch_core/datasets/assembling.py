"""Checks that a set of shards is fit to be a dataset version, and commits it."""

from collections.abc import Sequence

from etch_core.datasets.building import BuiltShard
from etch_core.datasets.planning import Recipe
from etch_core.datasets.rows import to_rows
from etch_core.datasets.traits import frame_traits, subset_thresholds
from etch_core.errors import InputError
from etch_core.store.bodies import load_faces
from etch_core.store.files import Store
from etch_core.store.records import DatasetVersion, Shard, SourceRecord, Traits
from etch_core.store.tables import read_table
from etch_core.store.versions import datasets


def commit_dataset(
    store: Store, name: str, source: SourceRecord, recipe: Recipe, built: Sequence[BuiltShard], max_bad_share: float
) -> DatasetVersion:
    """Returns the newest version, and stores nothing, if it already says the same."""
    shards = tuple(result.shard for result in built)
    set_aside = [problem for shard in shards for problem in shard.set_aside]
    good = sum(shard.frames for shard in shards)
    if not good or len(set_aside) > max_bad_share * (good + len(set_aside)):
        examples = "; ".join(f"{problem.frame_id}: {problem.reason.rstrip('.')}" for problem in set_aside[:3])
        advice = " Fix them, or raise --max-bad-share to go on without them." if good else ""
        raise InputError(
            f"{len(set_aside)} of {good + len(set_aside)} frames of {source.url} cannot be used, "
            f"so no version was made. {examples}.{advice}"
        )
    stored = store.list("shards")
    if any(stored.get(shard.file.path) != shard.file.size for shard in shards):
        raise InputError(f"Shards vanished from {store.url} during the run, so no version was made. Run it again.")

    def draft(number: int, latest: DatasetVersion | None) -> DatasetVersion:
        had_truth = latest and latest.source == source and any(shard.frames_with_truth for shard in latest.shards)
        if had_truth and not any(shard.frames_with_truth for shard in shards):
            raise InputError(f"The true bodies of {source.url} have all gone. Is their drive mounted?")
        frozen = latest.subset_thresholds if latest else None
        # A trial on a few chosen frames must not fix the subsets of the whole.
        ends_trial = not source.selection and _had_only_selections(store, name)
        return DatasetVersion(
            name=name,
            version=number,
            source=source,
            settings=recipe.settings,
            bodies=recipe.bodies,
            subset_thresholds=(None if ends_trial else frozen) or _first_thresholds(store, built) or frozen,
            shards=shards,
        )

    return datasets(store).commit(name, draft)


def _had_only_selections(store: Store, name: str) -> bool:
    numbers = datasets(store).index(name).get(name, [])
    return all(datasets(store).read(name, number).source.selection for number in reversed(numbers))


def _first_thresholds(store: Store, built: Sequence[BuiltShard]) -> Traits | None:
    labelled = [result for result in built if result.shard.frames_with_truth]
    reported = [result for result in labelled if result.shard.split == "val"] or labelled
    traits = [frame for result in reported for frame in result.traits or _stored_traits(store, result.shard)]
    return subset_thresholds(traits) if traits else None


def _stored_traits(store: Store, shard: Shard) -> list[Traits]:
    """A shard that was reused brings none."""
    truths = (row.truth for row in to_rows(read_table(store, shard.file)) if row.truth)
    return [frame_traits(truth, load_faces(store, truth.faces_hash)) for truth in truths]
