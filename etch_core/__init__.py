"""The maths and formats of the pipeline. `fit_scan` finds the body in one scan."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from etch_core.fitting.scan import ScanFit, fit_scan

__all__ = ["ScanFit", "fit_scan"]


def __getattr__(name: str) -> object:
    # On first use, because torch takes a second to import and most commands never need it.
    if name in __all__:
        from etch_core.fitting import scan

        return getattr(scan, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
