"""Scores weights on bodies, clothes and motions that they were not trained on.

    python -m benchmarks.unseen GARMENTS CMU_CLIPS.npz [--frames tuning] [--weights FILE]

Needs the `anny` extra. GARMENTS holds `clothes/` and `hair/` of MakeHuman's CC0 assets.
"""

from collections.abc import Iterable
from pathlib import Path

import cyclopts
import numpy as np
import pandas as pd

from benchmarks.unseen_frames import SetName, UnseenFrame, unseen_frames
from etch_core.body.model import open_body
from etch_core.body.skeleton import BODY_JOINTS
from etch_core.fitting.scan import fit_scan
from etch_core.mesh import Mesh, lengths
from etch_core.targets.ground_truth import ground_truth


def score(frames: Iterable[UnseenFrame], weights: bytes | None) -> pd.DataFrame:
    """Each frame goes through `fit_scan` with no options, as bare points."""
    body, rows = open_body(), []
    for frame in frames:
        fit, truth = fit_scan(frame.points, weights=weights), Mesh(frame.true_vertices, body.faces)
        field = ground_truth(frame.scan, truth, body.marker_vertices, frame.points, np.random.default_rng(0))
        error = fit.mesh.vertices - truth.vertices
        rows.append(
            {
                "clothes": "coats and dresses" if frame.outfit in ("coat", "dress") else "MakeHuman",
                "poses": "farthest tenth" if frame.hard_pose else "any pose",
                "v2v_cm": 100 * lengths(error).mean(),
                "mpjpe_cm": 100 * lengths(fit.joints[:BODY_JOINTS] - frame.true_joints).mean(),
                "outward_mm": 1000 * (error * truth.vertex_normals()).sum(axis=1).mean(),
                "tightness_cm": 100 * lengths(field.tightness).mean(),
                "expected_cm": fit.expected_error_cm,
                "not_ok_%": 100.0 * (fit.status != "ok"),
            }
        )
    return pd.DataFrame(rows).assign(**{"all": "all", "over_5_cm_%": lambda table: 100.0 * (table.v2v_cm > 5)})


def main(garments: Path, clips: Path, *, frames: SetName = "benchmark", weights: Path | None = None) -> None:
    table = score(unseen_frames(frames, garments, clips), weights.read_bytes() if weights else None)
    groups = [table.groupby(key) for key in ("all", "clothes", "poses")]
    print(pd.concat(group.mean(numeric_only=True).assign(frames=group.size()) for group in groups).round(2).to_string())
    print(f"V2V: median {table.v2v_cm.median():.2f} cm, worst {table.v2v_cm.max():.2f} cm")
    print(f"Frames above 5 cm that are called ok: {((table.v2v_cm > 5) & (table['not_ok_%'] == 0)).sum()}")


if __name__ == "__main__":
    cyclopts.run(main)
