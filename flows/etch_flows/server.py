"""Flows that see to their own Prefect server.

Prefect's temporary server shares its caller's process group. So Ctrl-C stops it first, and the flow then calls it in
vain for minutes; and it outlives a caller that is killed. This one has a session of its own, and ends when its caller's
end of a pipe closes.
"""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from functools import cache
from typing import Any, ParamSpec, TypeVar

import httpx

from etch_core.errors import InputError
from etch_tasks.orchestrator import PREFECT_API_URL, Flow, get_client, temporary_settings

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
_START_TIMEOUT_S = 300
# Two servers that create one database at the same moment can make each other fail.
_START_ATTEMPTS = 3


def flow(function: Callable[Parameters, Result]) -> Flow[Parameters, Result]:
    return _ServedFlow(function, persist_result=False)


class _ServedFlow(Flow[Parameters, Result]):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with temporary_settings({PREFECT_API_URL: PREFECT_API_URL.value() or _local_server()[0]}):
            if error := get_client(sync_client=True).api_healthcheck():
                raise InputError(f"No Prefect server answers at PREFECT_API_URL: {error}. Start it, or unset that.")
            return super().__call__(*args, **kwargs)


@cache
def _local_server() -> tuple[str, subprocess.Popen[bytes]]:
    """The cache holds the process, and with it the pipe, for as long as this process lives."""
    for _ in range(_START_ATTEMPTS):
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
            # It has no login, so no web page may call it.
            env=os.environ | {"PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": "http://127.0.0.1"},
        )
        assert process.stdout
        url = process.stdout.readline().decode().strip()
        try:
            httpx.get(f"{url}/health", timeout=_START_TIMEOUT_S, trust_env=False)
        except httpx.TransportError:
            process.kill()
            process.communicate()
        else:
            return url, process
    raise InputError("The local Prefect server did not start. Set PREFECT_HOME to a new folder, or PREFECT_API_URL.")


def _serve() -> None:
    import uvicorn
    from prefect.server.api.server import create_app

    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/api", flush=True)
    app = create_app(ephemeral=True, final=True)
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=2))

    def stop_with_caller() -> None:
        os.read(sys.stdin.fileno(), 1)
        server.should_exit = True

    threading.Thread(target=stop_with_caller, daemon=True).start()
    server.run([listener])


if __name__ == "__main__":
    _serve()
