import os
import socket
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from etch_core.errors import InputError
from etch_flows.evaluate import evaluate
from etch_tasks.orchestrator import PREFECT_API_URL, temporary_settings
from tests.etch_core.datasets.mock_trees import write_folder

SCRIPT = """
from etch_core.datasets.settings import DatasetSettings
from etch_flows.preprocess import preprocess

if __name__ == "__main__":
    print(preprocess("own", DatasetSettings(kind="folder", source="scans")).dataset.reference)
"""


def test_a_server_that_does_not_answer_is_named():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/api"
        with temporary_settings({PREFECT_API_URL: url}), pytest.raises(InputError, match="at PREFECT_API_URL"):
            evaluate("any")


def test_a_server_begun_in_case_ends_at_once_if_a_settings_file_names_another(tmp_path):
    (tmp_path / "prefect.toml").write_text('[api]\nurl = "http://127.0.0.1:1/api"')
    script = "from etch_flows import server_process as s; s.begin_temporary_server(); print(s._begun[0][1].wait(100))"
    environment = os.environ | {"PREFECT_HOME": str(tmp_path / "home")}

    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment) == b"0\n"
    assert list(tmp_path.rglob("*.db")) == []


def test_a_script_starts_its_own_server_and_cluster_on_loopback_and_stops_them(tmp_path):
    write_folder(tmp_path, {("ann", "walk"): [1]}, truth=())
    (tmp_path / "script.py").write_text(SCRIPT)
    own_settings = ("PREFECT_", "DO_NOT_TRACK")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(own_settings)}
    environment["PREFECT_HOME"] = os.environ["PREFECT_HOME"]
    listening, children, servers = set(), set(), {}

    with psutil.Popen(
        [sys.executable, "script.py"], cwd=tmp_path, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as script:
        while script.poll() is None:
            with suppress(psutil.Error, ProcessLookupError):
                children.update(family := script.children(recursive=True))
                for process in [script, *family]:
                    listening.update(link.laddr for link in process.net_connections() if link.status == "LISTEN")
                    if "etch_flows.server_process:_serve" in process.cmdline():
                        servers[process.pid] = process.environ()
                        assert os.getpgid(process.pid) != os.getpgid(script.pid), "Ctrl-C must stop the flow first"
            time.sleep(0.1)
        output = script.stdout.read().decode()

    assert output.splitlines() == ["Preprocessing: 0 of 1 frames", "own@1"]
    assert len(listening) >= 3
    assert {address.ip for address in listening} == {"127.0.0.1"}
    [server] = servers.values()
    assert (server["PREFECT_SERVER_ANALYTICS_ENABLED"].lower(), server["DO_NOT_TRACK"]) == ("false", "1")
    assert [child for child in psutil.wait_procs(children, 10)[1] if child.status() != psutil.STATUS_ZOMBIE] == []
