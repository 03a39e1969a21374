"""In a module of its own, which a worker can import quickly."""

import signal
from dataclasses import dataclass

import numpy as np

from etch_core.datasets.source import Frame
from etch_core.mesh import Mesh


@dataclass(frozen=True)
class DeadlySource:
    deadly_id: str

    def load(self, frame):
        if frame.frame_id == self.deadly_id:
            signal.raise_signal(signal.SIGKILL)
        return Frame(Mesh(np.random.default_rng(0).normal(size=(300, 3)), np.empty((0, 3), int)), None)
