"""The dashboard as a web application. It only reads, and a page may load nothing but what this application serves."""

import re
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from ipaddress import ip_address
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from etch_core.dashboard import history_pages, run_pages, version_pages
from etch_core.dashboard.catalogue import Catalogue, LateDamageError
from etch_core.dashboard.visit import Visit
from etch_core.errors import InputError

LOOPBACK_NAMES = ("127.0.0.1", "localhost", "[::1]")
_PAGES: dict[str, Callable[[Visit], Response]] = {
    "/": history_pages.overview_page,
    "/runs": history_pages.runs_page,
    "/trends": history_pages.trends_page,
    "/compare": history_pages.compare_page,
    "/runs/{run}": run_pages.run_page,
    "/runs/{run}/report.html": run_pages.report_file,
    "/runs/{run}/tables.{format}": run_pages.tables_file,
    "/runs/{run}/frames": run_pages.frames_page,
    "/runs/{run}/frames/{frame}": run_pages.frame_page,
    "/runs/{run}/frames/{frame}/picture.png": run_pages.picture_file,
    "/datasets": version_pages.datasets_page,
    "/datasets/{reference}": version_pages.dataset_page,
    "/models": version_pages.models_page,
    "/models/{reference}": version_pages.model_page,
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data: blob:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def allowed_hosts(host: str, address: str, others: Sequence[str]) -> list[str]:
    """For a server on `address`, which is what `host` stands for. The first is the name to show."""
    for name in others:
        if not re.fullmatch(r"[\w.-]+|[0-9a-fA-F]*(:[0-9a-fA-F]*){2,}", name):
            raise InputError(f"{name!r} is no host name. Give --allow-host a name or an address alone, with no port.")
    own = ("::1" if ":" in address else "127.0.0.1",) if ip_address(address).is_unspecified else (host, address)
    return [*(f"[{name}]".lower() if ":" in name else name.lower() for name in (*own, *others)), *LOOPBACK_NAMES]


def create_app(catalogue: Catalogue, hosts: Sequence[str] = LOOPBACK_NAMES) -> Starlette:
    """Other `Host` headers are refused, so that a web page cannot read the store by pointing its own name here."""

    def endpoint(page: Callable[[Visit], Response]) -> Callable[[Request], Response]:
        def respond(request: Request) -> Response:
            try:
                response = page(Visit(request, catalogue))
            except LateDamageError:
                response = page(Visit(request, catalogue))
            response.headers.update(_HEADERS)
            return response

        return respond

    def explain(request: Request, error: Exception) -> Response:
        status, message = 500, "Is the store within reach? The dashboard's terminal shows the cause."
        if isinstance(error, HTTPException):
            status, message = error.status_code, error.detail
        elif isinstance(error, InputError):
            status, message = 409, str(error)
        return endpoint(lambda visit: visit.show("problem.html", status, message=message))(request)

    plotly = find_spec("plotly")
    assert plotly
    routes: list[BaseRoute] = [
        *(Route(path, endpoint(page)) for path, page in _PAGES.items()),
        Mount("/static", StaticFiles(packages=[("etch_core.dashboard", "static")])),
        Mount("/plotly", StaticFiles(directory=Path(str(plotly.origin)).with_name("package_data"))),
    ]
    return Starlette(
        routes=routes,
        middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=hosts)],
        exception_handlers=dict.fromkeys((HTTPException, InputError, Exception), explain),
    )
