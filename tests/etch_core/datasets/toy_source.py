"""A source held in memory, and the steps of the flows without a cluster."""

from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import torch

from etch_core.body.model import BodyParameters, open_body
from etch_core.body.posing import pose_body
from etch_core.datasets.assembling import commit_dataset
from etch_core.datasets.building import BuiltShard, build_shard
from etch_core.datasets.planning import Recipe, plan_shards
from etch_core.datasets.rows import to_rows
from etch_core.datasets.source import Frame, FrameRef, TrueBody
from etch_core.errors import InputError
from etch_core.mesh import Mesh
from etch_core.networks.fast.network import FastNetwork, FastSize
from etch_core.networks.weights import save_network
from etch_core.store.lineage import TrainedFiles, TrainingSettings, commit_model, plan_training
from etch_core.store.records import ShardSettings, SourceRecord
from etch_core.store.tables import read_table
from etch_core.store.versions import datasets


def ref(subject="ann", sequence="walk", index=0, split="val", **changes):
    name = f"{subject}/{sequence}/{index}"
    frame = FrameRef(name, split, subject, sequence, index, 30.0, "", "neutral", (), f"/scans/{name}.ply", "first")
    return replace(frame, **changes)


@cache
def padded_person(padding_m=0.01, girth=0.0, arms_down=0.0):
    """The open body in a T-pose, in clothes that lie evenly off its skin."""
    model = open_body()
    pose = model.relaxed_pose()
    pose[16, 2], pose[17, 2] = -arms_down, arms_down
    parameters = BodyParameters(np.array([0.0, girth, *np.zeros(8)]), pose, np.zeros(3))
    posed = pose_body(model, parameters)
    scan = Mesh(posed.mesh.vertices + padding_m * posed.mesh.vertex_normals(), model.faces)
    return Frame(scan, TrueBody(posed.mesh, posed.joints[:22], model.marker_vertices, parameters))


def shifted(frame, shift):
    body = replace(
        frame.body,
        mesh=Mesh(frame.body.mesh.vertices + shift, frame.body.mesh.faces),
        joints=frame.body.joints + shift,
        parameters=replace(frame.body.parameters, transl=frame.body.parameters.transl + shift),
    )
    return Frame(Mesh(frame.scan.vertices + shift, frame.scan.faces), body)


@dataclass
class ToySource:
    """Takes each frame's content: a `Frame`, the text of its error, or None for a scan without a true body."""

    frames: dict
    loaded: list = field(default_factory=list)

    def load(self, frame):
        self.loaded.append(frame.frame_id)
        if isinstance(content := self.frames[frame], str):
            raise InputError(content)
        return content or Frame(padded_person().scan, None)


def build_dataset(store, source, name="data", *, kind="folder", points=500, bodies=(), max_bad_share=0.5, **facts):
    source = source if isinstance(source, ToySource) else ToySource(source)
    recipe = Recipe(kind, ShardSettings(points=points, method=1), bodies)
    plans = plan_shards(list(source.frames), recipe, datasets(store).latest(name), store.list("shards"))
    built = [BuiltShard(p.previous) if p.is_done else build_shard(store, source, p, lambda _: None) for p in plans]
    facts = {"selection": {}, "missing": ()} | facts
    record = SourceRecord(kind=kind, url="/scans", options={}, protocol="every frame", **facts)
    return commit_dataset(store, name, record, recipe, built, max_bad_share)


def rows_of(store, dataset):
    return [row for shard in dataset.shards for row in to_rows(read_table(store, shard.file))]


@cache
def untrained_weights():
    """A network too small to be any good, and so quick."""
    torch.manual_seed(0)
    return save_network(FastNetwork(FastSize(width=16, coarse_layers=1, refiner_layers=1)))


def record_model(store, name, data, start=None, weights=b"weights"):
    """A model's record, with any bytes for weights."""
    plan = plan_training(store, name, data, TrainingSettings(start=start))
    files = TrainedFiles(store.add("weights", weights, ".safetensors"), store.add("curves", b"curves", ".parquet"))
    return commit_model(store, plan, files)
