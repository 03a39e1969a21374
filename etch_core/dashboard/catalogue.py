"""The store's runs, kept in memory. Stored files never change, so a look at the listing finds all that is new."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float, Int

from etch_core.errors import InputError
from etch_core.evaluation.comparison import compare_runs
from etch_core.evaluation.metrics import METRIC_TITLES, PART_TITLES
from etch_core.evaluation.runs import Run, read_metrics, read_run
from etch_core.evaluation.scores import ALL, SUBSETS
from etch_core.store.damage import naming_damage
from etch_core.store.files import Store
from etch_core.store.records import Evaluation

_READERS = 8
_NAMES = ("frame_id", "frame_key", "subject", "sequence", "outfit", "gender", "tags", "lists", "status", "message")


class LateDamageError(InputError):
    """A run was whole when the catalogue first read it, and is not now. The next look will leave it out."""


@dataclass(frozen=True, eq=False)
class Entry:
    """A run with just what a trend needs of its frames, in the order of their keys."""

    evaluation: Evaluation
    keys: Int[np.ndarray, "frames"]
    values: Float[np.ndarray, "metrics frames"]
    subsets: Bool[np.ndarray, "subsets frames"]
    """All frames first."""
    lost: Bool[np.ndarray, "frames"]
    scored: Bool[np.ndarray, "frames"]


@dataclass(frozen=True)
class Snapshot:
    entries: Sequence[Entry]
    """Newest first."""
    damaged: dict[str, str]
    """What is wrong, by the run's id."""

    def baseline(self, evaluation: Evaluation) -> Evaluation | None:
        """The run before it on its track: of the same model if there is one, or else of any of our own."""
        track = evaluation.track
        earlier = [
            other
            for other in (entry.evaluation for entry in self.entries)
            if other.created < evaluation.created and other.track == track
        ]
        same_model = (other for other in earlier if other.model_name == evaluation.model_name)
        return next(same_model, None) or next((other for other in earlier if not other.predictions), None)


class Catalogue:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.run = lru_cache(maxsize=32)(self._run)
        self.compare = lru_cache(maxsize=256)(compare_runs)
        self._entries: dict[tuple[str, int, int | None], Entry] = {}
        self._lock = threading.Lock()

    def look(self) -> Snapshot:
        with self._lock:
            records, metrics = self.store.list("evaluations"), self.store.list("metrics")
            ids = {path: path.removeprefix("evaluations/").removesuffix(".json") for path in records}
            # With the sizes in the key, a file that is cut short or deleted later is noticed too.
            listed = [
                (run_id, records[path], metrics.get(f"metrics/{run_id}.parquet"))
                for path, run_id in ids.items()
                if path.endswith(".json")
            ]
            new = [key for key in listed if key not in self._entries]
            with ThreadPoolExecutor(_READERS) as pool:
                found = self._entries | dict(zip(new, pool.map(self._read, [key[0] for key in new]), strict=True))
            self._entries = {key: entry for key in listed if isinstance(entry := found[key], Entry)}
            entries = sorted(self._entries.values(), key=lambda entry: entry.evaluation.created, reverse=True)
            return Snapshot(entries, {key[0]: cause for key in new if isinstance(cause := found[key], str)})

    def _run(self, entry: Entry) -> Run:
        try:
            return read_run(self.store, entry.evaluation)
        except InputError as error:
            with self._lock:
                self._entries = {}  # What harmed this file may have harmed others.
            raise LateDamageError(str(error)) from error

    def _read(self, run_id: str) -> Entry | str:
        path = f"evaluations/{run_id}.json"
        try:
            with naming_damage(self.store, path):
                evaluation = self.store.read_record(path, Evaluation)
                if ALL not in evaluation.scores:
                    raise KeyError(ALL)
            with naming_damage(self.store, evaluation.metrics_path):
                # All that any page reads is checked here, though little of it is kept.
                table = read_metrics(self.store, evaluation).select([*_NAMES, *METRIC_TITLES, *PART_TITLES, *SUBSETS])
                order = np.argsort(keys := table["frame_key"].to_numpy())
                return Entry(
                    evaluation,
                    keys[order],
                    np.array([table[name].to_numpy() for name in METRIC_TITLES], np.float32)[:, order],
                    np.array([np.ones(len(keys)), *(table[name].to_numpy() for name in SUBSETS)], bool)[:, order],
                    pc.is_in(table["status"], pa.array(["failed", "missing"])).to_numpy()[order],
                    pc.equal(table["status"], "scored").to_numpy()[order],
                )
        except InputError as error:
            return str(error)
