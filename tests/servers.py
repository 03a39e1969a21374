"""Real servers on loopback, for the tests and the fault drills."""

import json
import random
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any, TypeVar

import fsspec
import psutil

Result = TypeVar("Result")
BIN = Path(sys.executable).parent
S3_SECRET = "dummy-secret-key"
_GRPC_OFFSET = 10_000


def free_port() -> int:
    """SeaweedFS takes a second port for gRPC. Both lie below those that the system hands out by itself."""
    while True:
        port = random.SystemRandom().randrange(12_000, 22_000)
        with suppress(OSError), socket.socket() as first, socket.socket() as second:
            first.bind(("127.0.0.1", port))
            second.bind(("127.0.0.1", port + _GRPC_OFFSET))
            return port


def s3_environment(port: int) -> dict[str, str]:
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": S3_SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def wait_for(attempt: Callable[[], Result | None], seconds: float = 300) -> Result:
    """Tries until it gives something true, and raises no `OSError`."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError):
            if result := attempt():
                return result
        time.sleep(0.1)
    raise TimeoutError(f"Waited {seconds} s in vain.")


def wait_for_port(port: int) -> None:
    wait_for(lambda: socket.create_connection(("127.0.0.1", port))).close()


@contextmanager
def running(*command: object, log: Path, **options: Any) -> Iterator[psutil.Popen]:
    """Kills the process and its descendants at the end."""
    with log.open("a") as file:
        process = psutil.Popen(list(map(str, command)), stdout=file, stderr=file, **options)
    try:
        yield process
    finally:
        with suppress(psutil.Error):
            for member in [process, *process.children(recursive=True)]:
                with suppress(psutil.Error):
                    member.kill()
        process.wait()


@contextmanager
def seaweed(folder: Path) -> Iterator[None]:
    """What `s3_gateway` keeps its files in."""
    master, volume, filer = free_port(), free_port(), free_port()
    (folder / "filer.port").write_text(str(filer))
    at_master = f"-ip=127.0.0.1 -master=127.0.0.1:{master}"
    services = {
        master: "master -ip=127.0.0.1 -mdir=. -peers=none -telemetry=false -volumeSizeLimitMB=256",
        volume: f"volume {at_master} -dir=. -max=64 -preStopSeconds=0",
        filer: f"filer {at_master} -defaultStoreDir=. -localSocket=filer.sock",
    }
    with ExitStack() as stack:
        for port, arguments in services.items():
            stack.enter_context(_weed(folder, port, arguments))
        yield


@contextmanager
def s3_gateway(folder: Path, port: int) -> Iterator[str]:
    """Yields a bucket's URL. The environment must be that of `s3_environment(port)`."""
    identity = {"name": "tests", "credentials": [{"accessKey": "dummy", "secretKey": S3_SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    filer = f"-filer=127.0.0.1:{(folder / 'filer.port').read_text()}"
    with _weed(folder, port, f"s3 {filer} -config=s3.json -port.iceberg=0 -iam=false -localSocket=s3.sock"):
        fs = fsspec.filesystem("s3", use_listings_cache=False)
        wait_for(lambda: fs.makedirs("tests", exist_ok=True) or fs.pipe_file("tests/ready", b"ready") or True)
        yield "s3://tests"


@contextmanager
def _weed(folder: Path, port: int, arguments: str) -> Iterator[None]:
    with running("weed", *arguments.split(), f"-port={port}", "-ip.bind=127.0.0.1", log=folder / "log", cwd=folder):
        wait_for_port(port)
        yield


@contextmanager
def dask_cluster(folder: Path, *resources: str) -> Iterator[tuple[str, list[psutil.Popen]]]:
    """Dask's own commands: a scheduler, and a worker for each text such as `CPU=1`. Yields the address and nannies."""
    from distributed import Client

    port, log = free_port(), folder / "dask.log"
    address, loopback = f"tcp://127.0.0.1:{port}", ("--host=127.0.0.1", "--dashboard-address=127.0.0.1:0")
    with ExitStack() as stack:
        stack.enter_context(running(BIN / "dask", "scheduler", f"--port={port}", "--no-dashboard", *loopback, log=log))
        worker = (BIN / "dask", "worker", address, "--nthreads=1", "--memory-limit=0", "--no-dashboard", *loopback)
        nannies = [stack.enter_context(running(*worker, f"--resources={each}", log=log)) for each in resources]
        wait_for_port(port)
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(len(resources), timeout=300)
        yield address, nannies


@contextmanager
def webhook() -> Iterator[tuple[str, list[dict[str, str]]]]:
    """Yields its URL, and the list of the documents that are posted there."""
    received: list[dict[str, str]] = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response_only(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/dummy-token", received
        finally:
            server.shutdown()
