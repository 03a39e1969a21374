"""Generated people as a dataset source: each subject has one shape, and each take one outfit and one motion."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import count, islice

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from etch_core.body.model import open_body
from etch_core.datasets.source import Frame, FrameRef, Listing
from etch_core.datasets.synthetic.anatomy import anatomy_of
from etch_core.datasets.synthetic.outfits import OUTFIT_SHARES, random_outfit
from etch_core.datasets.synthetic.people import Person, random_betas, random_sway, with_random_hands
from etch_core.datasets.synthetic.poses import motion, random_pose
from etch_core.errors import InputError
from etch_core.split import Split

# Raise this whenever a seed stops giving the frames that it gave.
GENERATOR_VERSION = 1
MAX_FRAMES = 2_000_000
FPS = 30.0
_FRAMES_PER_KEY = 24
# The first takes are short, so that a small dataset has many people and fills every split.
_TAKE_LENGTHS = (4,) * 32 + (16,) * 24
_LONG_TAKE = 64
_SPLIT_CYCLE: tuple[Split, ...] = ("train", "val", "train", "dev", "train", "val", "train", "train")
_OUTFITS = tuple(OUTFIT_SHARES)


@dataclass(frozen=True)
class SyntheticSource:
    """A larger `frames` keeps the frames of a smaller one."""

    frames: int
    seed: int = 0
    facing_front: bool = False

    def __post_init__(self) -> None:
        if not 1 <= self.frames <= MAX_FRAMES:
            raise InputError(f"Cannot generate {self.frames:,} frames: ask for 1 to {MAX_FRAMES:,}.")

    def list_frames(self) -> Listing:
        frames = list(islice(self._endless_frames(), self.frames))
        return Listing(frames, protocol="generated people, split by subject; every frame")

    def load(self, frame: FrameRef) -> Frame:
        person, key_poses, sway = _take(self.seed, int(frame.subject.rpartition("-")[2]), frame.outfit)
        at = frame.frame_index / _FRAMES_PER_KEY
        pose = motion(key_poses, at)
        if self.facing_front:
            root = Rotation.from_rotvec(pose[0])
            heading = Rotation.from_quat(root.as_quat() * [0, 1, 0, 1])
            pose[0] = (heading.inv() * root).as_rotvec()
        return person.frame(pose, sway * np.cos(np.pi * at))

    def _endless_frames(self) -> Iterator[FrameRef]:
        fingerprint = f"{GENERATOR_VERSION}-{open_body().digest}" + "-front" * self.facing_front
        for number in count():
            subject = f"synthetic-{self.seed}-{number:05}"
            # Five steps on for each turn of the split cycle, so that every split gets every outfit.
            outfit = _OUTFITS[(number + 5 * (number // len(_SPLIT_CYCLE))) % len(_OUTFITS)]
            for index in range(_TAKE_LENGTHS[number] if number < len(_TAKE_LENGTHS) else _LONG_TAKE):
                yield FrameRef(
                    frame_id=f"{subject}_{outfit}_{index:05}",
                    split=_SPLIT_CYCLE[number % len(_SPLIT_CYCLE)],
                    subject=subject,
                    sequence=outfit,
                    frame_index=index,
                    fps=FPS,
                    outfit=outfit,
                    gender="neutral",
                    tags=(),
                    source_uri=f"synthetic://{self.seed}/{number}/{index}",
                    fingerprint=fingerprint,
                )


@lru_cache(maxsize=4)
def _take(seed: int, number: int, outfit: str) -> tuple[Person, Float[np.ndarray, "keys 52 3"], Float[np.ndarray, "3"]]:
    rng, model = np.random.default_rng([seed, number, GENERATOR_VERSION]), open_body()
    person = Person(model, random_betas(model, rng), random_outfit(anatomy_of(model), rng, outfit))
    key_poses = [with_random_hands(random_pose(rng), rng) for _ in range(_LONG_TAKE // _FRAMES_PER_KEY + 2)]
    return person, np.array(key_poses), random_sway(rng)
