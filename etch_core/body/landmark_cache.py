"""Keeps each registration in the user's cache folder. Only vertex ids and weights are kept, never a model's arrays."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import numpy as np

from etch_core.body.model import BodyModel, open_body
from etch_core.body.registration import METHOD_VERSION, register_landmarks
from etch_core.locations import whole_file
from etch_core.mesh import SurfacePoints


def cached_landmarks(model: BodyModel, name: str) -> SurfacePoints:
    source = open_body()
    # A model's digest leaves out its landmarks.
    pins = hashlib.sha256(source.landmarks.corners.tobytes() + source.landmarks.weights.tobytes()).hexdigest()[:8]
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "etch" / "landmarks"
    path = folder / f"{model.digest}-{source.digest}-{pins}-v{METHOD_VERSION}.npz"
    # An entry that is absent or fails its checksum is made again.
    with suppress(Exception), path.open("rb") as file, np.load(file) as entry:
        return SurfacePoints(entry["corners"], entry["weights"])
    landmarks = register_landmarks(model, name)
    # A read-only or full disk costs only the seconds that the next process spends registering.
    with suppress(OSError), whole_file(path) as draft:
        np.savez(draft, corners=landmarks.corners, weights=landmarks.weights)
    return landmarks
