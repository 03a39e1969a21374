"""Compares trained models on the unseen benchmark's whole scans: as they are turned, and upright and facing front.

    python -m benchmarks.recipes GARMENTS CMU_CLIPS.npz WEIGHTS... [--every N]

The `paper` recipe knows only the orientations that it was trained on. Standing a frame up uses its truth.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import cyclopts
import pandas as pd
from scipy.spatial.transform import Rotation

from benchmarks.unseen import score
from benchmarks.unseen_frames import UnseenFrame, unseen_frames
from etch_core.body.skeleton import JOINT
from etch_core.mesh import Mesh


def upright(frame: UnseenFrame) -> UnseenFrame:
    """As `etch preprocess synthetic --facing-front` places people."""
    leftward = frame.true_joints[JOINT["left_hip"]] - frame.true_joints[JOINT["right_hip"]]
    turn = Rotation.align_vectors([[0, 1, 0], [1, 0, 0]], [frame.up, leftward], weights=[float("inf"), 1])[0]
    turned = {name: turn.apply(getattr(frame, name)) for name in ("points", "true_vertices", "true_joints", "up")}
    return replace(frame, scan=Mesh(turn.apply(frame.scan.vertices), frame.scan.faces), **turned)


def compare(frames: Sequence[tuple[int, UnseenFrame]], weights: Path) -> None:
    for name, placed in (("turned", frames), ("upright", [(index, upright(frame)) for index, frame in frames])):
        table = pd.DataFrame(score(placed, weights.read_bytes(), spoil=False))
        print(
            f"{weights.name}, {len(table)} frames {name}: V2V {table.v2v_cm.mean():.2f} ± {table.v2v_cm.sem():.2f} cm, "
            f"median {table.v2v_cm.median():.2f}; MPJPE {table.mpjpe_cm.mean():.2f} cm"
        )


def main(garments: Path, clips: Path, *weights: Path, every: int = 1) -> None:
    frames = list(islice(enumerate(unseen_frames("benchmark", garments, clips)), 0, None, every))
    for file in weights:
        compare(frames, file)


if __name__ == "__main__":
    cyclopts.run(main)
