"""Flows that start a Prefect server if they are given none."""

import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from etch_core.errors import InputError
from etch_flows.fork_server import begin_fork_server
from etch_flows.resources import Resources
from etch_flows.server_process import temporary_url
from etch_tasks.orchestrator import PREFECT_API_URL, PREFECT_UI_URL, TAG, Flow, get_client, tags, temporary_settings

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def flow(function: Callable[Parameters, Result]) -> Flow[Parameters, Result]:
    return _ServedFlow(function, persist_result=False)


class _ServedFlow(Flow[Parameters, Result]):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        settings: dict[Any, str] = {}
        if not PREFECT_API_URL.value():
            given = inspect.signature(self.fn).bind_partial(*args)
            given.apply_defaults()
            resources = (given.arguments | kwargs).get("resources")
            # Most refreshes find nothing for a worker to do.
            if isinstance(resources, Resources) and resources.is_local() and self.name != "refresh":
                begin_fork_server()
            # A temporary server has no user interface, but `etch serve` shows its runs, since they share a database.
            settings = {PREFECT_API_URL: temporary_url(), PREFECT_UI_URL: "http://127.0.0.1:4200"}
        with temporary_settings(settings), tags(TAG):
            require_server()
            return super().__call__(*args, **kwargs)


def require_server() -> None:
    if not PREFECT_API_URL.value():
        raise InputError("Set PREFECT_API_URL to your Prefect server. On one machine, `etch serve` needs none.")
    if error := get_client(sync_client=True).api_healthcheck():
        raise InputError(f"No Prefect server answers at PREFECT_API_URL: {error}. Start it, or unset that.")
