import os
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from uuid import uuid4

import fsspec
import httpx
import psutil

from etch_core.scans.writing import ply_bytes
from etch_core.store.files import Store
from etch_core.store.records import Decision
from etch_core.store.versions import datasets
from etch_flows.alerts import KEPT, REGRESSED, announce
from etch_flows.server import flow
from etch_tasks.environment import NO_TELEMETRY
from etch_tasks.orchestrator import PREFECT_API_URL, temporary_settings
from tests.etch_core.datasets.toy_source import padded_person
from tests.servers import BIN, S3_SECRET, dask_cluster, free_port, running, wait_for, wait_for_port, webhook

ROOT = Path(__file__).parents[4]
# A sixth field gives the seconds.
SETTINGS = """
[resources]
store = "{bucket}/store"
scheduler = "{scheduler}"

[preprocess.often]
cron = "* * * * * */10"
name = "studio"
settings = {{ kind = "folder", source = "{bucket}/scans", points = 300 }}
"""


@flow
def regress():
    decision = Decision(name="tuned", version=2, rival="tuned@1", promoted=False, reason='Much "worse" <here>.')
    announce(KEPT, decision)
    announce(REGRESSED, decision)


def test_a_schedule_fires_by_itself_alerts_arrive_and_nothing_leaks_or_stays(tmp_path, s3_url, etch, monkeypatch):
    for subject in ("ann", "bob"):
        fsspec.filesystem("s3").pipe_file(f"{s3_url}/scans/{subject}/walk/1.ply", ply_bytes(padded_person().scan))
    port, dashboard, log = free_port(), free_port(), tmp_path / "serve.log"
    api = f"http://127.0.0.1:{port}/api"
    with ExitStack() as stack:
        scheduler, _ = stack.enter_context(dask_cluster(tmp_path, "CPU=1", "CPU=1"))
        hook, posted = stack.enter_context(webhook())
        (tmp_path / "etch.toml").write_text(SETTINGS.format(bucket=s3_url, scheduler=scheduler))
        plain = {name: value for name, value in os.environ.items() if name not in NO_TELEMETRY}
        plain |= {"PREFECT_HOME": str(tmp_path / "prefect"), "ETCH_WEBHOOK_URL": hook}
        command = (BIN / "etch", "serve", "--port", port, "--dashboard-port", dashboard)
        serve = stack.enter_context(running(*command, log=log, cwd=tmp_path, env=plain))
        wait_for(lambda: "Serving" in log.read_text() or serve.poll() is not None)
        assert serve.poll() is None, log.read_text()

        family, listening, store = set(), set(), Store.open(f"{s3_url}/store")

        def watch():
            with suppress(psutil.Error):
                family.update(members := serve.children(recursive=True))
                for member in [serve, *members]:
                    listening.update(link.laddr for link in member.net_connections() if link.status == "LISTEN")
            return datasets(store).latest("studio")

        wait_for_port(dashboard)
        assert wait_for(watch).frames() == 2
        assert {address.ip for address in listening} == {"127.0.0.1"}
        assert {port, dashboard} <= {address.port for address in listening}
        assert httpx.get(f"{api}/admin/settings").json()["server"]["analytics_enabled"] is False
        assert httpx.get(f"{api}/health", headers={"Host": "elsewhere.invalid"}).status_code == 400

        def run_by_hand(source):
            settings = f'settings={{"kind": "folder", "source": "{source}", "points": 300}}'
            command = [BIN / "prefect", "deployment", "run", "preprocess/default", "-p", "name=studio", "-p", settings]
            environment = os.environ | {"PREFECT_API_URL": api}
            return subprocess.run([*command, "--watch", "--watch-interval=1"], env=environment, capture_output=True)

        [often] = [each["id"] for each in httpx.post(f"{api}/deployments/filter").json() if each["schedules"]]
        httpx.post(f"{api}/deployments/{often}/pause_deployment").raise_for_status()
        assert run_by_hand(f"{s3_url}/scans").returncode == 0
        assert run_by_hand(f"{s3_url}/nothing").returncode == 1

        def alerts():
            # On a slow machine, the schedule also cancels runs that would overlap.
            return [alert for alert in posted if alert["event"] != "prefect.flow-run.Cancelled"]

        assert "is not a folder" in wait_for(alerts)[0]["text"]
        with temporary_settings({PREFECT_API_URL: api}):
            # Prefect sends a process's events to the first server that it met, which other tests have chosen.
            code = f"import runpy; runpy.run_path({__file__!r})['regress']()"
            subprocess.run(
                [sys.executable, "-c", code], env=os.environ | {"PREFECT_API_URL": api}, cwd=ROOT, check=True
            )
            wait_for(lambda: len(alerts()) == 2)
            assert [alert["event"] for alert in alerts()] == ["prefect.flow-run.Failed", REGRESSED]
            assert alerts()[1]["text"].endswith('tuned@2 against tuned@1 on dev. Much "worse" <here>.')

            secret = {"name": "a", "settings": {"kind": "folder", "source": f"s3://key:{(key := uuid4().hex)}@bucket"}}
            assert httpx.post(f"{api}/deployments/{often}/create_flow_run", json={"parameters": secret}).is_error
            kinds = ("flow_runs", "task_runs", "logs", "deployments", "automations", "events", "block_documents")
            kept = [httpx.post(f"{api}/{kind}/filter").raise_for_status().text for kind in kinds]
            kept += [log.read_text(), store.read("datasets/studio/1.json").decode()]
            assert [word for word in (S3_SECRET, "dummy-token", key) if word in "".join(kept)] == []

            (tmp_path / "pools.toml").write_text('[pools]\ngpu = "graphics"')
            monkeypatch.setenv("ETCH_WEBHOOK_URL", hook)
            placed = etch("deploy", "--settings", tmp_path / "pools.toml")
            assert "preprocess/often has no schedule any more" in placed
            assert {("train/default", "graphics"), ("fit/default", "cpu")} < {
                tuple(line.split()) for line in placed.splitlines()
            }

        serve.terminate()
        assert serve.wait(120) == 0
        assert [member for member in psutil.wait_procs(family, 10)[1] if member.status() != psutil.STATUS_ZOMBIE] == []
        assert "Traceback" not in log.read_text()
