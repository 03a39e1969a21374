"""The source of each kind that the command line knows."""

from etch_core.datasets.cape import CapeSource
from etch_core.datasets.dress4d import Dress4DSource
from etch_core.datasets.etch_layout import EtchSource
from etch_core.datasets.folder import FolderSource
from etch_core.datasets.settings import DatasetSettings
from etch_core.datasets.source import Source
from etch_core.datasets.synthetic.source import SyntheticSource


def open_source(settings: DatasetSettings) -> Source:
    """Touches no file."""
    url, body_model, bodies, table = (
        path and path.rstrip("/") for path in (settings.source, settings.body_model, settings.bodies, settings.table)
    )
    if settings.kind == "synthetic":
        assert settings.frames
        return SyntheticSource(settings.frames, settings.seed, settings.facing_front)
    assert url
    match settings.kind:
        case "folder":
            return FolderSource(url, body_model, bodies, table, settings.units)
        case "cape":
            return CapeSource(url, body_model, settings.all_frames)
        case "4d-dress":
            return Dress4DSource(url, body_model, settings.all_frames)
        case "etch":
            return EtchSource(url, settings.all_frames)
