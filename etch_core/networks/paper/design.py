"""The sizes of the paper's network, and its ablations. A weights file names both, so neither may change its meaning."""

from dataclasses import dataclass
from typing import Literal, get_args

SizeName = Literal["full", "narrow", "small"]
Ablation = Literal["A", "C", "D", "E"]


@dataclass(frozen=True)
class EncoderLayer:
    channels: int
    keeps_one_in: int
    """Of the network's input points."""
    radius_m: float
    neighbours: int


@dataclass(frozen=True)
class Size:
    points: int
    encoder: tuple[EncoderLayer, ...]
    kernel_points: int
    heads: int
    direction_width: int
    neighbours: tuple[int, ...]
    """Like the next three, for each level of a Point Transformer. A level has a quarter of the points above it."""
    blocks: tuple[tuple[int, int], ...]
    """On the way down, and on the way up."""
    magnitude_widths: tuple[int, ...]
    label_widths: tuple[int, ...]
    confidence_width: int


SIZES: dict[SizeName, Size] = {
    "full": Size(
        points=5000,
        encoder=(
            EncoderLayer(32, 2, 0.08, 64),
            EncoderLayer(32, 2, 0.08 * 2**0.5, 32),
            EncoderLayer(64, 4, 0.16, 64),
            EncoderLayer(64, 4, 0.16, 32),
        ),
        kernel_points=24,
        heads=8,
        direction_width=128,
        neighbours=(8, 16, 16, 16, 16),
        blocks=((1, 1), (2, 1), (3, 1), (5, 1), (2, 1)),
        magnitude_widths=(64, 128, 256, 256, 512),
        label_widths=(128, 128, 256, 256, 512),
        confidence_width=128,
    ),
    "narrow": Size(
        points=5000,
        encoder=(EncoderLayer(8, 6, 0.12, 28),),
        kernel_points=12,
        heads=1,
        direction_width=16,
        neighbours=(8, 8, 12, 12, 9),
        blocks=((0, 0), (1, 0), (1, 0), (1, 0), (1, 0)),
        magnitude_widths=(16, 16, 16, 32, 32),
        label_widths=(64, 64, 64, 64, 128),
        confidence_width=8,
    ),
    "small": Size(
        points=625,
        encoder=(EncoderLayer(8, 3, 0.2, 28),),
        kernel_points=12,
        heads=1,
        direction_width=16,
        neighbours=(8, 12, 12, 9),
        blocks=((0, 0), (1, 0), (1, 0), (1, 0)),
        magnitude_widths=(16, 16, 32, 32),
        label_widths=(64, 64, 64, 128),
        confidence_width=8,
    ),
}


@dataclass(frozen=True)
class PaperDesign:
    size: SizeName = "full"
    ablation: Ablation | None = None

    def __post_init__(self) -> None:
        if self.size not in SIZES or self.ablation not in (None, *get_args(Ablation)):
            raise ValueError(f"{self} names no size or ablation of the paper's network")

    @property
    def direction_features(self) -> Literal["equivariant", "xyz", "invariant"] | None:
        """None where tightness is a scalar."""
        match self.ablation:
            case "A":
                return "xyz"
            case "D":
                return None
            case "E":
                return "invariant"
        return "equivariant"

    @property
    def is_dense(self) -> bool:
        """Whether each point names its place on the body, in place of a marker and a confidence."""
        return self.ablation in ("C", "D")
