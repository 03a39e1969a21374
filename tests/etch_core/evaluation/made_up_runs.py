"""Runs with chosen errors, for which nothing is fitted."""

import uuid

import numpy as np
import pandas as pd
import pyarrow as pa

from etch_core.evaluation.metrics import METRIC_TITLES, PART_TITLES
from etch_core.evaluation.runs import Run
from etch_core.evaluation.scores import SUBSETS, by_subset, score
from etch_core.store.evaluations import commit_evaluation
from etch_core.store.records import Evaluation, Protocol, StoredFile
from etch_core.store.tables import to_parquet

PROTOCOL = Protocol(splits=("val",), selection={}, points=5000, betas=10, gender="true", bodies=())


def made_up_run(v2v_cm, *, columns=(), sequence_length=4, **record):
    """NaN stands for a failed frame. Each subject has two sequences, and every other frame is in each subset."""
    v2v_cm = np.asarray(v2v_cm, float)
    number = np.arange(len(v2v_cm))
    frames = pd.DataFrame(
        {
            "frame_id": [f"frame {n}" for n in number],
            "frame_key": number,
            "subject": [f"subject {n}" for n in number // (2 * sequence_length)],
            "sequence": [f"take {n}" for n in number // sequence_length % 2],
            "outfit": "",
            "gender": "neutral",
            "tags": [["studio"]] * len(number),
            "lists": [[]] * len(number),
            "status": np.where(np.isnan(v2v_cm), "failed", "scored"),
            "message": np.where(np.isnan(v2v_cm), "fit: the solver diverged", ""),
        }
        | dict.fromkeys(METRIC_TITLES | PART_TITLES, np.nan)
        | dict.fromkeys(SUBSETS, number % 2 == 0)
        | {"v2v_cm": v2v_cm, "mpjpe_cm": v2v_cm / 2}
        | dict(columns)
    )
    defaults = {
        "id": uuid.uuid4().hex,
        "dataset": "data@1",
        "model": "tuned@1",
        "weights": StoredFile(path="weights/none", sha256="0" * 64, size=0),
        "protocol": PROTOCOL,
        "deviations": (),
        "partial_split": False,
        "subjects": tuple(frames.subject.unique()),
        "seen_subjects": (),
        "scores": {name: score(members) for name, members in by_subset(frames).items()},
        "work": (),
    }
    return Run(Evaluation(**defaults | record), frames)


def store_run(store, run):
    store.create(run.evaluation.metrics_path, to_parquet(pa.Table.from_pandas(run.frames)))
    return commit_evaluation(store, run.evaluation)
