"""One numba configuration for every kernel, typed so that callers keep their signatures."""

import hashlib
import inspect
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar, cast

import numba
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., object])

# Everything in `fastmath` but the promise of no NaN or infinity, which kernels use as sentinels.
_MATHS = {"fastmath": {"reassoc", "contract", "arcp", "nsz", "afn"}, "error_model": "numpy"}
SUBROUTINE = {"_nrt": False, "no_cfunc_wrapper": True, **_MATHS}
# Two versions that share a cache, as containers may, must not take turns to empty it.
_KEPT_S = 7 * 24 * 3600


def kernel(function: Function, *, allocates: bool = True) -> Function:
    compiled = numba.njit(nogil=True, _nrt=allocates, **_MATHS)(function)
    # Without the source, or where neither the package nor the home folder can be written, each process compiles anew.
    with suppress(OSError, RuntimeError):
        # Numba notices a change only in the kernel's own file. The name makes it notice one in what the kernel calls.
        function.__qualname__ += f"_{(digest := _source_digest(function.__module__))}"
        compiled.enable_caching()
        _remove_stale(Path(compiled.stats.cache_path), Path(inspect.getfile(function)).stem, digest)
    return cast(Function, compiled)


@cache
def _remove_stale(folder: Path, module: str, digest: str) -> None:
    """What other versions of a module compiled. One that is still in use finds its files gone, and compiles again."""
    for path in folder.glob(f"{module}.*.nb[ic]"):
        if f"_{digest}-" not in path.name and path.stat().st_mtime < time.time() - _KEPT_S:
            path.unlink(missing_ok=True)


@cache
def _source_digest(module: str) -> str:
    """Of a module that compiles code, and of those that it imports from. Empty for any other module."""
    source = inspect.getsource(sys.modules[module])
    if __name__ not in source and "numba" not in source:
        return ""
    homes = {str(getattr(value, "__module__", "")) for value in vars(sys.modules[module]).values()} - {module}
    ours = sorted(home for home in homes if home.split(".")[0] == module.split(".")[0])
    return hashlib.sha256("".join([source, *map(_source_digest, ours)]).encode()).hexdigest()[:8]


def in_place_kernel(function: Function) -> Function:
    """Neither makes nor returns an array. It therefore counts no references, and a view of an array costs nothing."""
    return kernel(function, allocates=False)


def subroutine(function: Function) -> Function:
    """A part of an `in_place_kernel`, which compiles sooner than one. Called from Python, it runs as Python."""
    return cast(Function, register_jitable(**SUBROUTINE)(function))
