"""Where a dataset comes from, and how its frames become rows."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from etch_core.datasets.rows import DEFAULT_POINTS
from etch_core.errors import InputError
from etch_core.scans.units import Units
from etch_core.store.files import URL_WITH_SECRET, absolute_url

# The schema lets a server refuse a secret before it stores the parameters of a run.
Location = Annotated[str, AfterValidator(absolute_url), Field(json_schema_extra={"not": {"pattern": URL_WITH_SECRET}})]


class DatasetSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    kind: Literal["cape", "4d-dress", "etch", "folder", "synthetic"]
    """The layout of the source."""
    source: Location | None = None
    """The folder or URL to read. Not for synthetic."""
    body_model: Location | None = Field(default=None, kw_only=True)
    """The SMPL, SMPL-H or SMPL-X of the true bodies: a file, a folder or the official download."""
    bodies: Location | None = Field(default=None, kw_only=True)
    """For folder: the true bodies, as meshes or npz files with the scans' stems."""
    table: Location | None = Field(default=None, kw_only=True)
    """For folder: a CSV of subject, sequence, gender, split and tags."""
    units: Units = Field(default="m", kw_only=True)
    """For folder: the unit of the scans."""
    all_frames: bool = Field(default=False, kw_only=True)
    """Keep every frame, and not only those of the paper's strides."""
    frames: int | None = Field(default=None, ge=1, kw_only=True)
    """For synthetic: how many frames. 32 fill every split."""
    seed: int = Field(default=0, ge=0, kw_only=True)
    """For synthetic: which people."""
    facing_front: bool = Field(default=False, kw_only=True)
    """For synthetic: everyone faces +Z, as in a studio. By default people face anywhere."""
    points: int = Field(default=DEFAULT_POINTS, ge=256, le=20_000, kw_only=True)
    """Points to sample from each scan."""
    max_bad_share: float = Field(default=0.1, ge=0, le=1, kw_only=True)
    """The run fails if more than this share of the frames has to be set aside."""

    @model_validator(mode="after")
    def _fits_the_kind(self) -> Self:
        if self.kind == "synthetic":
            if self.frames is None:
                raise InputError("Say how many synthetic frames to make, such as --frames 32.")
            if self.source or self.body_model or self.bodies or self.table or self.units != "m":
                raise InputError("Synthetic frames are made on the open body, and read no source or other file.")
        elif self.source is None:
            raise InputError(f"Give the folder to read: etch preprocess {self.kind} SOURCE --name DATASET.")
        elif self.kind != "folder" and (self.bodies or self.table or self.units != "m"):
            raise InputError(f"--bodies, --table and --units are for a folder. The {self.kind} layout has its own.")
        elif self.facing_front:
            raise InputError("--facing-front is for synthetic frames. Scans keep the way that they face.")
        elif self.frames is not None or self.seed:
            raise InputError("--frames and --seed are for synthetic frames. Choose others with --frame NAME.")
        return self
