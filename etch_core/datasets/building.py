"""Builds one shard. Running it twice, or in two places at once, gives the same shard."""

import io
import json
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import pyarrow as pa

from etch_core.datasets.planning import ShardPlan, shard_path
from etch_core.datasets.preparing import descriptive_cells, prepare_row
from etch_core.datasets.rows import ROW_GROUP_FRAMES, Row, parquet_writer, to_rows, to_table
from etch_core.datasets.source import FrameRef, Source
from etch_core.datasets.traits import frame_traits
from etch_core.errors import InputError
from etch_core.provenance import content_key
from etch_core.store.bodies import load_faces, store_faces
from etch_core.store.files import Store, describe
from etch_core.store.records import FORMAT, FrameProblem, Shard, Traits
from etch_core.store.tables import from_parquet, read_columns


@dataclass(frozen=True)
class BuiltShard:
    shard: Shard
    computed: int = 0
    """How many rows were made from the source, and not found in the store."""
    traits: Sequence[Traits] = ()


def build_shard(store: Store, source: Source, plan: ShardPlan, on_frames: Callable[[int], None]) -> BuiltShard:
    if store.exists(shard_path(plan.key)):
        on_frames(len(plan.frames))
        return _read_back(store, shard_path(plan.key), plan, computed=0)
    if plan.previous and _fails_as_before(store, source, plan, plan.previous):
        on_frames(len(plan.frames))
        return BuiltShard(plan.previous)

    fingerprints = [_fingerprint(plan, ref) for ref in plan.frames]
    donated = _donated_rows(store, plan.donors, fingerprints)
    results: list[Row | FrameProblem] = []
    for ref, fingerprint in zip(plan.frames, fingerprints, strict=True):
        found = donated.get(fingerprint)
        results.append(replace(found, **descriptive_cells(ref)) if found else _compute(store, source, plan, ref))
        on_frames(1)
    rows = [result for result in results if isinstance(result, Row)]
    set_aside = [result for result in results if isinstance(result, FrameProblem)]

    path = shard_path(plan.key, [problem.frame_id for problem in set_aside])
    store.create(path, encode_shard(rows, set_aside))
    return _read_back(store, path, plan, computed=len(rows) - len(donated))


def encode_shard(rows: Sequence[Row], set_aside: Sequence[FrameProblem]) -> bytes:
    file = io.BytesIO()
    metadata = {"etch_format": str(FORMAT), "etch_set_aside": json.dumps([dict(problem) for problem in set_aside])}
    with parquet_writer(file, metadata) as writer:
        for start in range(0, len(rows), ROW_GROUP_FRAMES):
            writer.write_table(to_table(rows[start : start + ROW_GROUP_FRAMES]))
    return file.getvalue()


def _fingerprint(plan: ShardPlan, ref: FrameRef) -> str:
    return content_key(plan.recipe.key, ref.frame_id, ref.source_uri, ref.fingerprint, ref.gender)


def _compute(store: Store, source: Source, plan: ShardPlan, ref: FrameRef) -> Row | FrameProblem:
    try:
        frame = source.load(ref)
        row = prepare_row(ref, frame, plan.recipe.settings.points, _fingerprint(plan, ref))
    except ValueError as error:
        return FrameProblem(frame_id=ref.frame_id, reason=str(error))
    except Exception as error:
        error.add_note(f"While preprocessing {ref.source_uri}")
        raise
    if row.truth and frame.body:
        store_faces(store, row.truth.faces_hash, frame.body.mesh.faces)
    return row


def _fails_as_before(store: Store, source: Source, plan: ShardPlan, previous: Shard) -> bool:
    bad = {problem.frame_id for problem in previous.set_aside}
    return all(isinstance(_compute(store, source, plan, r), FrameProblem) for r in plan.frames if r.frame_id in bad)


def _donated_rows(store: Store, donors: Sequence[str], fingerprints: Collection[str]) -> dict[str, Row]:
    wanted = set(fingerprints)
    rows: dict[str, Row] = {}
    for path in donors:
        # The rows of a damaged donor are simply made again.
        with suppress(OSError, pa.ArrowException):
            if not wanted.isdisjoint(read_columns(store, path, ["fingerprint"])["fingerprint"].to_pylist()):
                table = from_parquet(store.read(path))
                rows |= {row.fingerprint: row for row in to_rows(table) if row.fingerprint in wanted}
    return rows


def _read_back(store: Store, path: str, plan: ShardPlan, computed: int) -> BuiltShard:
    """Describes what is stored, which is another job's file if that job was quicker."""
    data = store.read(path)
    try:
        table = from_parquet(data)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{store.locate(path)} is damaged. Delete it and preprocess again.") from error
    truths = [row.truth for row in to_rows(table) if row.truth]
    shard = Shard(
        file=describe(path, data),
        split=plan.frames[0].split,
        subject=plan.frames[0].subject,
        sequence=plan.frames[0].sequence,
        frames=len(table),
        frames_with_truth=len(truths),
        topologies=tuple(sorted({truth.faces_hash for truth in truths})),
        set_aside=json.loads(table.schema.metadata[b"etch_set_aside"]),
    )
    return BuiltShard(shard, computed, [frame_traits(t, load_faces(store, t.faces_hash)) for t in truths])
