"""Where a flow keeps its results, and where its tasks run."""

from pydantic import BaseModel, ConfigDict, Field

from etch_core.datasets.settings import Location


class Resources(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    store: Location | None = None
    """A folder or s3:// URL. By default ETCH_STORE, or else ./etch-store."""
    scheduler: str | None = None
    """The address of a Dask scheduler. By default the flow starts workers on this machine."""
    workers: int | None = Field(default=None, ge=1, le=1024)
    """How many workers to start here. By default one a core, as far as memory allows."""


LOCAL = Resources()
