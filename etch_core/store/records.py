"""The JSON records of a store. `docs/store.md` describes the format.

Every later release must read what this one writes. So a field is never renamed, removed or given another meaning, and
a new field has a default. `FORMAT` rises when an older reader would go wrong by ignoring an addition, such as a new
reference to a file, which its garbage collector would delete.
"""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from etch_core.provenance import code_version
from etch_core.split import Split

FORMAT = 1
Benchmark = Literal["CAPE", "4D-Dress"]
Solver = Literal["robust", "paper"]


class Part(BaseModel):
    model_config = ConfigDict(frozen=True)


class FlowRun(Part):
    id: str
    url: Annotated[str, Field(pattern="^https?://")]
    """Its page in the orchestrator's user interface."""


FLOW_RUN_FINDERS: list[Callable[[], FlowRun | None]] = []
"""An orchestrator adds its own, and every record then names the run that made it."""


class Record(Part):
    format: int = FORMAT
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))
    code: str = Field(default_factory=code_version)
    flow_run: FlowRun | None = Field(default_factory=lambda: next((find() for find in FLOW_RUN_FINDERS), None))


class Version(Record):
    name: str
    version: int

    @property
    def reference(self) -> str:
        return f"{self.name}@{self.version}"


class StoredFile(Part):
    path: str
    sha256: str
    size: int


class FrameProblem(Part):
    frame_id: str
    reason: str


class Shard(Part):
    file: StoredFile
    split: Split
    subject: str
    sequence: str
    frames: int
    frames_with_truth: int
    topologies: tuple[str, ...]
    """The `faces_hash` of its true bodies."""
    set_aside: tuple[FrameProblem, ...]


class StoredBody(Part):
    path: str
    digest: str
    model_type: str
    gender: str


class SourceRecord(Part):
    kind: str
    url: str
    options: dict[str, str]
    """What else was read: true bodies, a table, a seed."""
    selection: dict[str, tuple[str, ...]]
    protocol: str
    missing: tuple[str, ...]
    """Takes of the published split that the source lacked, each as `subject/sequence (split...)`."""


class ShardSettings(Part):
    points: int
    method: int
    """The version of the ground-truth method."""


class Traits(Part):
    """How hard a frame is, from its ground truth alone; `etch_core.datasets.traits` defines each."""

    looseness_cm: float
    shape_distance: float
    pose_angle_deg: float


class DatasetVersion(Version):
    source: SourceRecord
    settings: ShardSettings
    bodies: tuple[StoredBody, ...]
    subset_thresholds: Traits | None
    shards: tuple[Shard, ...]

    @property
    def set_aside(self) -> list[FrameProblem]:
        return [problem for shard in self.shards for problem in shard.set_aside]

    def frames(self, *splits: Split) -> int:
        return sum(shard.frames for shard in self.shards if not splits or shard.split in splits)

    def training_shards(self, with_dev: bool = False) -> list[Shard]:
        splits = ("train", "dev") if with_dev else ("train",)
        return [shard for shard in self.shards if shard.split in splits and shard.frames_with_truth]


class Take(Part):
    kind: str
    subject: str
    sequence: str


class TrainingData(Part):
    dataset: str
    """As `name@version`."""
    weight: float


class ModelVersion(Version):
    weights: StoredFile
    recipe: str
    minutes: float
    seed: int
    data: tuple[TrainingData, ...]
    ancestors: tuple[str, ...]
    """The parent first. Empty for a model that was trained from scratch."""
    seen_takes: tuple[Take, ...]
    """What it and its ancestors were trained on."""
    seen_scans: StoredFile
    """The `scan_hash` of each of those frames, one a line."""
    curves: StoredFile
    candidate: bool = False
    """Whether a refresh is to compare it with the promoted version."""
    size: Literal["full", "narrow", "small"] | None = None
    """Like `ablation`, for the paper recipe."""
    ablation: Literal["A", "C", "D", "E"] | None = None
    frames: int | None = None
    """How many it was trained on."""
    samples: int | None = None
    """The budget, where that was given in samples or epochs. `minutes` is then the time that it took."""
    share: float = 1
    with_dev: bool = False

    @property
    def network(self) -> str:
        ablation = self.ablation and f"ablation {self.ablation}"
        return ", ".join(filter(None, [self.recipe, self.size and f"{self.size} size", ablation]))

    @property
    def duration(self) -> str:
        if self.minutes >= 1:
            return f"{round(self.minutes, 1):g} min"
        return f"{seconds} s" if (seconds := round(60 * self.minutes)) else "under 1 s"


class Promotion(Version):
    promoted: int


class Decision(Version):
    """What a refresh made of the model version with this name and number."""

    rival: str
    promoted: bool
    reason: str


class Attempt(Version):
    """A refresh of the dataset with this name writes one as it starts, and the next as it ends."""

    lease: str | None = None
    """At the start: the lease that it renews while it lives."""
    error: str | None = None


class Score(Part):
    """Means are over the frames that have the metric, and null where none has."""

    frames: int
    failed: int
    missing: int = 0
    scored: int
    means: dict[str, float | None]
    counts: dict[str, int] = Field(default_factory=dict)
    """How many frames are in each mean."""


class Protocol(Part):
    splits: tuple[Split, ...]
    selection: dict[str, tuple[str, ...]]
    points: int
    betas: int
    gender: Literal["true", "neutral"]
    bodies: tuple[StoredBody, ...]
    id_lists: dict[str, str] = Field(default_factory=dict)
    """A hash of each of the user's lists of frames, by its name."""
    solver: Solver = "robust"
    chamfer: bool = False


class Evaluation(Record):
    id: Annotated[str, Field(pattern="^[0-9a-f]+$")]
    dataset: str
    model: str
    weights: StoredFile
    """For another method's predictions, the list of their files."""
    protocol: Protocol
    deviations: tuple[str, ...]
    """Each way in which the run differs from the paper's protocol, in words."""
    partial_split: bool
    subjects: tuple[str, ...]
    seen_subjects: tuple[str, ...]
    scores: dict[str, Score]
    """For `all` and for each subset."""
    work: tuple[str, ...]
    """The files of inferences and fits, which later runs reuse."""
    seen_sequences: int = 0
    """How many of the scored sequences the model was trained on."""
    split_by_subject: bool = False
    """Whether no subject of these frames is in another split of the dataset."""
    predictions: str | None = None
    """Where another method's outputs were read."""
    benchmark: Benchmark | None = None
    """The benchmark whose reported split the frames are."""
    notes: tuple[str, ...] = ()
    """How the user's files were understood."""

    @property
    def model_name(self) -> str:
        return self.model.partition("@")[0]

    @property
    def dataset_name(self) -> str:
        return self.dataset.partition("@")[0]

    @property
    def track(self) -> str:
        """Equal for runs that ask for the same frames of one dataset, whatever its version."""
        selection = (f"{field} {' '.join(names)}" for field, names in self.protocol.selection.items())
        return ", ".join([self.dataset_name, " and ".join(self.protocol.splits), *selection])

    @property
    def table_paths(self) -> dict[str, str]:
        return {suffix: f"reports/{self.id}.{suffix}" for suffix in ("md", "csv", "json", "tex")}

    @property
    def metrics_path(self) -> str:
        return f"metrics/{self.id}.parquet"

    @property
    def report_path(self) -> str:
        return f"reports/{self.id}.html"
