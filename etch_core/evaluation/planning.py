"""Resolves an evaluation once, at its start: the frames, the weights, the body models and what is already stored."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace

from etch_core.body.files import load_body_models
from etch_core.datasets.selection import Selection
from etch_core.errors import InputError
from etch_core.evaluation.id_lists import IdList, read_id_list
from etch_core.evaluation.predicted_bodies import Coordinates
from etch_core.evaluation.settings import PAPER_POINTS, EvaluationSettings
from etch_core.provenance import code_version, content_key
from etch_core.store.bodies import load_body, store_body
from etch_core.store.files import Store
from etch_core.store.models import StoredWeights, pin_weights
from etch_core.store.records import DatasetVersion, Protocol, Shard, Solver, StoredBody, StoredFile
from etch_core.store.seen import people_of, seen_scans, seen_takes
from etch_core.store.tables import read_shard_columns
from etch_core.store.versions import datasets


@dataclass(frozen=True)
class ListedFrame:
    frame_id: str
    subject: str
    sequence: str
    frame_index: int
    gender: str
    source_uri: str
    scan_hash: str
    faces_hash: str | None
    shard: Shard


@dataclass(frozen=True)
class InferenceJob:
    shard: StoredFile
    frame_ids: Sequence[str]
    weights: StoredFile
    points: int
    code: str

    @property
    def path(self) -> str:
        key = content_key(self.shard.sha256, self.frame_ids, self.weights.sha256, self.points, self.code)
        return f"inferences/{key}.parquet"


@dataclass(frozen=True)
class FitJob:
    inference: InferenceJob
    body_for_gender: Mapping[str, StoredBody]
    betas: int
    solver: Solver = "robust"
    chamfer: bool = False

    @property
    def path(self) -> str:
        bodies = {gender: body.path for gender, body in self.body_for_gender.items()}
        return f"fits/{content_key(self.inference.path, bodies, self.betas, self.solver, self.chamfer)}.parquet"


@dataclass(frozen=True)
class ScoringJob:
    """Another method's outputs for the frames of one shard."""

    shard: StoredFile
    url: str
    paths: Mapping[str, Sequence[str]]
    """Each frame's files below `url`. A missing frame has none."""
    body_for_gender: Mapping[str, StoredBody]
    coordinates: Coordinates
    stamp: str
    """Changes with any of the files, and with the code."""

    @property
    def path(self) -> str:
        bodies = {gender: body.path for gender, body in self.body_for_gender.items()}
        key = content_key(self.shard.sha256, self.paths, bodies, asdict(self.coordinates), self.stamp)
        return f"fits/{key}.parquet"


@dataclass(frozen=True)
class EvaluationPlan:
    dataset: DatasetVersion
    weights: StoredWeights
    protocol: Protocol
    body_for_gender: Mapping[str, StoredBody]
    id_lists: Sequence[IdList]
    subjects: Sequence[str]
    seen_subjects: Sequence[str]
    seen_sequences: Sequence[str]
    jobs: Sequence[FitJob] = ()
    scoring: Sequence[ScoringJob] = ()
    """In place of `jobs`, for another method."""

    @property
    def fit_files(self) -> list[str]:
        return [job.path for job in self.jobs] + [job.path for job in self.scoring]

    @property
    def id(self) -> str:
        """Equal for two runs that would give the same result."""
        protocol = self.protocol.model_dump(mode="json")
        return content_key(self.dataset.reference, self.weights.reference, protocol, self.fit_files)


def plan_evaluation(
    store: Store, dataset_reference: str, model_reference: str, settings: EvaluationSettings, selection: Selection
) -> EvaluationPlan:
    dataset = datasets(store).resolve(dataset_reference)
    weights = pin_weights(store, model_reference)
    frames = selection.apply(list_frames(store, dataset, settings))
    plan = plan_frames(store, dataset, weights, settings, selection, frames)
    inferences = [
        InferenceJob(shard, frame_ids, weights.file, plan.protocol.points, code_version())
        for shard, frame_ids in by_shard(frames).items()
    ]
    how = (plan.body_for_gender, settings.betas, plan.protocol.solver, settings.chamfer)
    return replace(plan, jobs=[FitJob(inference, *how) for inference in inferences])


def by_shard(frames: Sequence[ListedFrame]) -> dict[StoredFile, list[str]]:
    frame_ids = defaultdict(list)
    for frame in frames:
        frame_ids[frame.shard.file].append(frame.frame_id)
    return frame_ids


def plan_frames(
    store: Store,
    dataset: DatasetVersion,
    weights: StoredWeights,
    settings: EvaluationSettings,
    selection: Selection,
    frames: Sequence[ListedFrame],
) -> EvaluationPlan:
    """All of a plan but its jobs."""
    seen_subjects, seen_sequences = _seen(store, dataset, weights, frames)
    if seen_sequences and not settings.allow_seen:
        raise InputError(
            f"{weights.reference} was trained on {len(seen_sequences)} of these sequences of {dataset.reference} "
            f"({', '.join(seen_sequences[:3])}), so its scores would flatter it. "
            "Evaluate other sequences, or give --allow-seen."
        )
    points = settings.points or min(PAPER_POINTS, dataset.settings.points)
    if points > dataset.settings.points:
        raise InputError(f"{dataset.reference} has {dataset.settings.points} points a frame, not {points}.")
    body_for_gender = _choose_bodies(store, dataset, settings, {frame.gender for frame in frames})
    if settings.betas > (most := min(load_body(store, body).shapedirs.shape[2] for body in body_for_gender.values())):
        raise InputError(f"The body model has {most} betas, so {settings.betas} cannot be fitted. Lower --betas.")
    id_lists = [read_id_list(location, [frame.frame_id for frame in frames]) for location in settings.ids]
    if len({listed.name for listed in id_lists}) < len(id_lists):
        raise InputError("Two files of --ids have the same name, which is to name their subsets. Rename one.")
    protocol = Protocol(
        splits=tuple(sorted(set(settings.split))),
        selection=selection.given(),
        points=points,
        betas=settings.betas,
        gender=settings.gender,
        bodies=tuple(dict.fromkeys(body_for_gender.values())),
        id_lists={listed.name: content_key(sorted(listed.frame_ids), listed.unknown) for listed in id_lists},
        solver=settings.solver or ("paper" if weights.model and weights.model.recipe == "paper" else "robust"),
        chamfer=settings.chamfer,
    )
    return EvaluationPlan(
        dataset=dataset,
        weights=weights,
        protocol=protocol,
        body_for_gender=body_for_gender,
        id_lists=id_lists,
        subjects=sorted({frame.subject for frame in frames}),
        seen_subjects=seen_subjects,
        seen_sequences=seen_sequences,
    )


def list_frames(store: Store, dataset: DatasetVersion, settings: EvaluationSettings) -> list[ListedFrame]:
    columns = [field.name for field in fields(ListedFrame) if field.name != "shard"]
    frames = [
        ListedFrame(**cells, shard=shard)
        for shard in dataset.shards
        if shard.split in settings.split and shard.frames
        for cells in read_shard_columns(store, shard.file, columns).to_pylist()
    ]
    if not frames:
        present = " or ".join(sorted({shard.split for shard in dataset.shards if shard.frames}))
        raise InputError(f"{dataset.reference} has no {' or '.join(settings.split)} frames. Give --split {present}.")
    return frames


def _seen(
    store: Store, dataset: DatasetVersion, weights: StoredWeights, frames: Sequence[ListedFrame]
) -> tuple[list[str], list[str]]:
    """The seen subjects and sequences. A take counts by its name, or by any one of its scans under another name."""
    by_name, scans = seen_takes(weights.model, people_of(dataset)), seen_scans(store, weights.model)
    takes = {(f.subject, f.sequence) for f in frames if (f.subject, f.sequence) in by_name or f.scan_hash in scans}
    known_subjects = {subject for subject, _ in [*by_name, *takes]}
    scored_takes = {(frame.subject, frame.sequence) for frame in frames if frame.faces_hash}
    return (
        sorted(known_subjects & {frame.subject for frame in frames}),
        sorted(f"{subject}/{sequence}" for subject, sequence in takes & scored_takes),
    )


def _choose_bodies(
    store: Store, dataset: DatasetVersion, settings: EvaluationSettings, genders: set[str]
) -> dict[str, StoredBody]:
    stored = dataset.bodies
    if settings.body_model or not stored:
        stored = tuple(store_body(store, model) for model in load_body_models(settings.body_model).values())
    available = {body.gender: body for body in stored}
    chosen = {}
    for gender in sorted(genders):
        wanted = gender if settings.gender == "true" else "neutral"
        if not (body := available.get(wanted) or available.get("neutral")):
            raise InputError(
                f"The body model has no {wanted} version, only {' and '.join(sorted(available))}, and frames of "
                f"{dataset.reference} need it. Give --body-model a folder or download that has it."
            )
        chosen[gender] = body
    return chosen
