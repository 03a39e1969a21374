"""Imports point one way: flows -> tasks -> etch_core."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ORCHESTRATORS = {"prefect", "prefect_dask", "dask", "distributed"}


def importers(folder, packages):
    """The files under a folder that import any of these packages."""
    paths = sorted((ROOT / folder).rglob("*.py"))
    assert paths
    return [path.relative_to(ROOT).as_posix() for path in paths if packages & imported_packages(path)]


def imported_packages(path):
    nodes = list(ast.walk(ast.parse(path.read_bytes())))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    return {name.partition(".")[0] for name in names}


def test_imports_point_one_way():
    assert importers("etch_core", {"etch_tasks", "etch_flows"} | ORCHESTRATORS) == []
    assert importers("tasks", {"etch_flows"}) == []


def test_prefect_is_imported_only_after_its_telemetry_is_turned_off():
    prefect = {"prefect", "prefect_dask"}

    assert importers("tasks", prefect) == ["tasks/etch_tasks/orchestrator.py"]
    # Inside a function, and so after the module above.
    for path in importers("flows", prefect):
        assert not re.search(r"^(from|import) prefect", (ROOT / path).read_text(), re.M), path


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"numpy", "pydantic", "torch"}),
        (["fit", "--help"], set()),
        (["preprocess", "--help"], {"torch"}),
        (["list", "--help"], {"torch"}),
        (["dashboard", "--help"], {"torch"}),
    ],
)
def test_a_command_imports_only_what_it_needs(arguments, unwanted):
    script = f"import sys; from etch_flows.cli import run; run({arguments}); print(*sys.modules, file=sys.stderr)"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)

    assert "Usage: etch" in result.stdout
    assert set(result.stderr.split()) & (unwanted | ORCHESTRATORS) == set()


def test_a_flow_leaves_torch_to_its_workers():
    script = "import sys, etch_flows.refresh, etch_flows.study; sys.exit('torch' in sys.modules)"

    subprocess.run([sys.executable, "-c", script], check=True)
