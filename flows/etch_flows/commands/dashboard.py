"""`etch dashboard`: the store's runs in a browser. It needs no orchestrator."""

import gc
import os
import socket
import sys
from contextlib import suppress
from ipaddress import ip_address
from typing import Annotated

from cyclopts import Parameter, validators

from etch_core.errors import InputError
from etch_core.store.files import Store, store_url


def dashboard(
    *,
    port: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65_535))] = 8050,
    host: str = "127.0.0.1",
    allow_host: Annotated[tuple[str, ...], Parameter(negative=())] = (),
    store: str | None = None,
) -> None:
    """
    Parameters
    ----------
    port
        With 0, any free port.
    host
        The address to listen on. There is no login, so whoever reaches it can see the scans and bodies.
    allow_host
        A name or address by which browsers may ask for it, besides loopback's and that of --host. May be repeated.
    store
        A folder or an s3:// URL. By default ETCH_STORE, or else ./etch-store.
    """
    if not (opened := Store.find(store)):
        opened = Store(store_url(store))
        print(f"There is no store at {opened.url} yet. If that is the wrong place, give --store.", file=sys.stderr)
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except OSError as error:
        cause = error.strerror if isinstance(error, socket.gaierror) else os.strerror(error.errno or 0)
        raise InputError(f"{host}, port {port} cannot be used: {cause}. Give another --port or --host.") from error

    import uvicorn

    from etch_core.dashboard.app import allowed_hosts, create_app
    from etch_core.dashboard.catalogue import Catalogue

    with listener, suppress(KeyboardInterrupt):
        hosts = allowed_hosts(host, str(address[0]), allow_host)
        if not ip_address(address[0]).is_loopback:
            print(f"There is no login: whoever reaches {host} can see the scans and bodies.", file=sys.stderr)
            print(f"It answers to {', '.join(dict.fromkeys(hosts))}. Add names with --allow-host.", file=sys.stderr)
        # Every run is read now, so that no page has to wait for that.
        (catalogue := Catalogue(opened)).look()
        gc.freeze()  # Or a page would now and then wait while the collector walks through all of it.
        app = create_app(catalogue, hosts)
        print(f"Dashboard: http://{hosts[0]}:{listener.getsockname()[1]}", flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2)).run([listener])
