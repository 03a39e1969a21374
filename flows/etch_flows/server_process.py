"""Prefect servers on loopback. This imports no Prefect, so that a server can start while its caller does that.

Prefect's own temporary server shares its caller's process group. So Ctrl-C stops it first, and the flow then calls it
in vain for minutes; and it outlives a caller that is killed.
"""

import gc
import os
import socket
import subprocess
import sys
import threading
from functools import cache
from typing import Literal

from etch_core.errors import InputError
from etch_flows import tether
from etch_tasks.environment import DEFAULTS

Server = tuple[str, subprocess.Popen[bytes]]
"""Its API's URL, and its process."""
_START_TIMEOUT_S = 300
# Two servers that create one database at the same moment can make each other fail.
_START_ATTEMPTS = 3
_SETTINGS = {
    # It has no login, so no web page may call it.
    "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": "http://127.0.0.1",
    "PREFECT_SERVER_UI_API_URL": "/api",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    # In memory, a restart would forget who holds a deployment's slot, and never free it.
    "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": "prefect.server.concurrency.lease_storage.filesystem",
}
_TEMPORARY_SETTINGS = {
    "PREFECT_SERVER_UI_ENABLED": "false",
    # No flow of ours uses a block, and listing their types imports every integration.
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
}
_USED_BY_A_RUN = ("/flows", "/flow_runs", "/logs", "/events", "/artifacts", "/csrf-token", "/admin")
_starting = threading.Lock()
_begun: list[Server] = []


def start_server(port: int, *, standing: bool) -> Server:
    """Returns once it answers. Only a standing server has schedules and a user interface."""
    from etch_tasks.orchestrator import PREFECT_HOME

    # Prefect would unpack its pages into its own package, which may be read-only.
    own = {"PREFECT_SERVER_UI_STATIC_DIRECTORY": str(PREFECT_HOME.value() / "ui")} if standing else _TEMPORARY_SETTINGS
    for _ in range(_START_ATTEMPTS):
        if _answers(server := _launch(port, "standing" if standing else "temporary", own)):
            return server
    raise InputError("The local Prefect server did not start. Set PREFECT_HOME to a new folder, or PREFECT_API_URL.")


def begin_temporary_server() -> None:
    """Returns at once. The server ends by itself if Prefect's settings turn out to name another."""
    with _starting:
        if not (_begun or os.environ.get("PREFECT_API_URL") or _temporary_server.cache_info().currsize):
            _begun.append(_launch(0, "in-case", _TEMPORARY_SETTINGS))


def temporary_url() -> str:
    with _starting:
        return _temporary_server()[0]


@cache
def _temporary_server() -> Server:
    """The cache holds the process, and with it the tether, for as long as this process lives."""
    return _begun[0] if _begun and _answers(_begun[0]) else start_server(0, standing=False)


def _launch(port: int, kind: Literal["standing", "temporary", "in-case"], own: dict[str, str]) -> Server:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(f"Port {port} cannot be used: {os.strerror(error.errno or 0)}. Give --port.") from error
    with listener:
        url, handle = f"http://127.0.0.1:{listener.getsockname()[1]}/api", listener.fileno()
        environment = DEFAULTS | own | dict(os.environ) | _SETTINGS
        return url, tether.start(f"{__name__}:_serve", str(handle), kind, pass_fds=[handle], env=environment)


def _answers(server: Server) -> bool:
    """Waits for it. One that fails is stopped."""
    import httpx

    url, process = server
    try:
        if process.poll() is None:
            httpx.get(f"{url}/health", timeout=_START_TIMEOUT_S, trust_env=False)
            return True
    except httpx.TransportError:
        tether.stop(process)
    return False


def _serve() -> None:
    gc.disable()
    from prefect.settings import PREFECT_API_URL

    handle, kind = sys.argv[1:]
    if kind == "in-case" and PREFECT_API_URL.value():
        return

    import uvicorn
    from prefect.server.api import server
    from starlette.middleware.trustedhost import TrustedHostMiddleware

    # A request builds each router up to its own, and all of them take over a second.
    vars(server)["API_ROUTERS"] = sorted(server.API_ROUTERS, key=lambda router: router.prefix not in _USED_BY_A_RUN)
    app = server.create_app(ephemeral=kind != "standing")
    gc.freeze()
    gc.enable()
    # Nor may a page whose own name has been pointed at this machine. The server's own automations call `app`.
    guarded = TrustedHostMiddleware(app, allowed_hosts=["127.0.0.1", "localhost"])
    config = uvicorn.Config(guarded, log_level="error", timeout_graceful_shutdown=2)
    uvicorn.Server(config).run([socket.socket(fileno=int(handle))])
