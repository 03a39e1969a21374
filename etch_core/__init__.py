"""The maths and formats of the pipeline.

`fit_scan` finds the body in one scan, `fit_sequence` in a take, and `fit_clouds` in many clean clouds at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from etch_core.fitting.clouds import fit_clouds
    from etch_core.fitting.scan import ScanFit, fit_scan
    from etch_core.fitting.sequence import fit_sequence

__all__ = ["ScanFit", "fit_clouds", "fit_scan", "fit_sequence"]
_HOMES = {"ScanFit": "scan", "fit_clouds": "clouds", "fit_scan": "scan", "fit_sequence": "sequence"}


def __getattr__(name: str) -> object:
    # On first use, because torch takes a second to import and most commands never need it.
    if name in _HOMES:
        return getattr(import_module(f"etch_core.fitting.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
