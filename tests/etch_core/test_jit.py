import os
import sys
from importlib import import_module
from pathlib import Path

from etch_core.jit import kernel


def test_a_kernel_runs_where_it_has_no_place_for_its_cache():
    # It has no file, which numba refuses as it does one with no writable folder.
    assert kernel(eval("lambda value: 2 * value"))(21) == 42


def test_a_kernel_is_cached_until_a_subroutine_in_another_file_changes_and_old_versions_go(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (folder := tmp_path / "two_files").mkdir()
    (folder / "outer.py").write_text(
        "from etch_core.jit import kernel\nfrom two_files.inner import part\n@kernel\ndef whole(): return part()"
    )

    def in_a_new_process(value):
        (folder / "inner.py").write_text(
            f"from etch_core.jit import subroutine\n@subroutine\ndef part(): return {value}"
        )
        for name in ("two_files", "two_files.inner", "two_files.outer", "etch_core.jit"):
            monkeypatch.delitem(sys.modules, name, raising=False)
        whole = import_module("two_files.outer").whole
        return whole(), len(whole.stats.cache_hits)

    assert [in_a_new_process(value) for value in (1, 1, 22)] == [(1, 0), (1, 1), (22, 0)]

    cache = Path(sys.modules["two_files.outer"].whole.stats.cache_path)
    (other := cache / "outer_too.whole_0-3.py311.nbi").touch()
    assert in_a_new_process(1) == (1, 1)
    assert len(list(cache.glob("outer.*.nb?"))) == 4
    for path in cache.iterdir():
        os.utime(path, (0, 0))
    assert in_a_new_process(1) == (1, 1)
    assert (len(list(cache.glob("outer.*.nb?"))), other.exists()) == (2, True)
