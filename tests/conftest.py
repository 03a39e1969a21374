"""One S3 server, one Prefect server and one Dask cluster for the whole run, each started when first needed."""

import json
import os
import random
import shutil
import socket
import subprocess
import time
import uuid
from contextlib import ExitStack, suppress
from tempfile import TemporaryDirectory

import fsspec
import pytest

from etch_core.store.files import Store

_GRPC_OFFSET = 10_000


def _free_port():
    """SeaweedFS takes a second port for gRPC. Both lie below those that the system hands out by itself."""
    while True:
        port = random.SystemRandom().randrange(12_000, 22_000)
        with suppress(OSError), socket.socket() as first, socket.socket() as second:
            first.bind(("127.0.0.1", port))
            second.bind(("127.0.0.1", port + _GRPC_OFFSET))
            return port


def pytest_configure(config):
    """Workers inherit this, so no test can reach the developer's own store, server or bucket."""
    home = TemporaryDirectory(prefix="etch-tests-", ignore_cleanup_errors=True)
    config.add_cleanup(home.cleanup)
    for name in [name for name in os.environ if name.startswith(("AWS_", "PREFECT_", "FSSPEC_", "ETCH_STORE"))]:
        del os.environ[name]
    os.environ |= {
        "PREFECT_HOME": home.name,
        "XDG_CACHE_HOME": home.name,
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{_free_port()}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@pytest.fixture(scope="session")
def s3_bucket(tmp_path_factory):
    if not (weed := shutil.which("weed")):
        reason = "S3 tests need SeaweedFS's `weed` on PATH (conda-forge: seaweedfs)"
        pytest.fail(reason) if os.environ.get("CI") == "true" else pytest.skip(reason)
    folder = tmp_path_factory.mktemp("seaweed")
    identity = {"name": "tests", "credentials": [{"accessKey": "dummy", "secretKey": "dummy"}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    master, volume, filer = _free_port(), _free_port(), _free_port()
    s3 = int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2])
    at_master = f"-ip=127.0.0.1 -master=127.0.0.1:{master}"
    services = {
        master: "master -ip=127.0.0.1 -mdir=. -peers=none -telemetry=false -volumeSizeLimitMB=256",
        volume: f"volume {at_master} -dir=. -max=64 -preStopSeconds=0",
        filer: f"filer {at_master} -defaultStoreDir=. -localSocket=filer.sock",
        s3: f"s3 -filer=127.0.0.1:{filer} -config=s3.json -port.iceberg=0 -iam=false -localSocket=s3.sock",
    }
    with ExitStack() as stack, (folder / "log").open("w") as log:
        for port, arguments in services.items():
            command = [weed, *arguments.split(), f"-port={port}", "-ip.bind=127.0.0.1"]
            process = stack.enter_context(subprocess.Popen(command, cwd=folder, stdout=log, stderr=log))
            stack.callback(process.kill)
            _retry(lambda port=port: socket.create_connection(("127.0.0.1", port)).close())
        fs = fsspec.filesystem("s3", use_listings_cache=False)
        _retry(lambda: fs.makedirs("tests", exist_ok=True))
        _retry(lambda: fs.pipe_file("tests/ready", b"ready"))
        yield "s3://tests"


def _retry(attempt):
    for _ in range(600):
        with suppress(OSError):
            return attempt()
        time.sleep(0.1)
    return attempt()


@pytest.fixture
def s3_url(s3_bucket):
    """An empty prefix on a real S3 server."""
    return f"{s3_bucket}/{uuid.uuid4().hex}"


@pytest.fixture
def store(tmp_path):
    return Store.open(str(tmp_path / "store"), create=True)


@pytest.fixture(params=["store", "s3_url"], ids=["disk", "s3"])
def any_store(request):
    place = request.getfixturevalue(request.param)
    return place if isinstance(place, Store) else Store.open(place, create=True)


@pytest.fixture(scope="session")
def scheduler():
    from etch_flows.cluster import shared_cluster
    from etch_flows.resources import Resources

    with shared_cluster(Resources(workers=1)) as resources:
        yield resources.scheduler


@pytest.fixture
def etch(request, tmp_path, monkeypatch, capsys):
    """Runs the command line in this process, on `tmp_path/store`. Returns its output, or with `fails` its error."""
    from etch_flows.cli import run

    monkeypatch.setenv("ETCH_STORE", str(tmp_path / "store"))

    def run_command(*arguments, fails=False):
        arguments = list(map(str, arguments))
        if arguments[0] in ("demo", "preprocess", "train", "evaluate", "refresh") and "--dry-run" not in arguments:
            arguments += ["--scheduler", request.getfixturevalue("scheduler")]
        capsys.readouterr()
        code = run(arguments)
        output = capsys.readouterr()
        assert code == int(fails), output.err
        assert "Traceback" not in output.err
        return output.err.splitlines()[-1] if fails else output.out

    return run_command
