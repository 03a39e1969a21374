"""What a dataset version changed, from the two manifests."""

from collections import defaultdict
from dataclasses import dataclass

from etch_core.evaluation.comparison import differences
from etch_core.store.records import DatasetVersion, Shard


@dataclass(frozen=True)
class TakeChange:
    name: str
    change: str
    split: str
    frames_before: int
    frames: int


def changed_takes(before: DatasetVersion | None, after: DatasetVersion) -> list[TakeChange]:
    old, new = _takes(before), _takes(after)
    return [
        TakeChange(
            "/".join(take),
            "added" if take not in old else "removed" if take not in new else "changed",
            " → ".join(dict.fromkeys(shard.split for shard in old.get(take, []) + new.get(take, []))),
            *(sum(shard.frames for shard in takes.get(take, [])) for takes in (old, new)),
        )
        for take in sorted(old.keys() | new.keys())
        if old.get(take) != new.get(take)
    ]


def changed_recipe(before: DatasetVersion | None, after: DatasetVersion) -> list[str]:
    return differences(_recipe(before or after), _recipe(after))


def _takes(dataset: DatasetVersion | None) -> dict[tuple[str, str], list[Shard]]:
    takes = defaultdict(list)
    for shard in dataset.shards if dataset else ():
        takes[shard.subject, shard.sequence].append(shard)
    return dict(takes)


def _recipe(dataset: DatasetVersion) -> dict[str, object]:
    return {
        "Source": f"{dataset.source.kind} {dataset.source.url}",
        "Options": dataset.source.options or "none",
        "Selection": dataset.source.selection or "none",
        "Points": dataset.settings.points,
        "Ground-truth method": dataset.settings.method,
        "Body model": ", ".join(body.digest for body in dataset.bodies) or "none",
    }
