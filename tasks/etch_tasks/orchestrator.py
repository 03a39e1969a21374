"""Prefect, with telemetry off. It reads its settings as it is imported, so other modules get it from here."""

import logging
import os
import re
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from etch_core.store.outages import is_outage
from etch_core.store.records import FLOW_RUN_FINDERS, FlowRun
from etch_tasks.environment import DEFAULTS

for _name, _value in DEFAULTS.items():
    os.environ.setdefault(_name, _value)

from prefect import Flow, Task, get_client, get_run_logger, tags, task  # noqa: E402
from prefect.artifacts import create_markdown_artifact  # noqa: E402
from prefect.cache_policies import NO_CACHE  # noqa: E402
from prefect.context import TagsContext  # noqa: E402
from prefect.events import emit_event  # noqa: E402
from prefect.runtime import flow_run  # noqa: E402
from prefect.settings import PREFECT_API_URL, PREFECT_HOME, PREFECT_UI_URL, temporary_settings  # noqa: E402
from prefect.states import Crashed  # noqa: E402
from prefect.utilities.annotations import quote  # noqa: E402
from prefect_dask.task_runners import DaskTaskRunner  # noqa: E402

__all__ = [
    "PREFECT_API_URL", "PREFECT_HOME", "PREFECT_UI_URL", "TAG", "Crashed", "DaskTaskRunner", "Flow", "Sealed",
    "TagsContext", "Task", "create_markdown_artifact", "emit_event", "get_client", "get_run_logger", "stage", "tags",
    "temporary_settings",
]  # fmt: skip

TAG = "etch"
"""On every flow run and deployment of ours, so that our automations leave the server's other flows alone."""
_RETRY_DELAYS_S = [5.0, 30.0, 120.0]

# The runs' logs go to the server only. An error reaches the caller, and need not be printed by each run on its way.
for _logger in ("prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_logger).propagate = False
# These warn whenever they flush their last items at exit.
for _logger in ("EventsWorker", "APILogWorker"):
    logging.getLogger(_logger).setLevel(logging.ERROR)

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


_Quote: Any = quote


class Sealed(_Quote):  # type: ignore[misc]
    """A task's argument that Prefect does not search for futures, which it would do frame by frame."""

    def __getnewargs__(self) -> tuple[object]:
        # Prefect's own class comes out of a pickle inside a second tuple.
        return (self.unwrap(),)


def stage(function: Callable[Parameters, Result]) -> Task[Parameters, Result]:
    """A task that finds its finished work in the store. Prefect's cache could not tell that a file has gone."""
    return task(
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(_RETRY_DELAYS_S),
        retry_delay_seconds=_RETRY_DELAYS_S,
        retry_condition_fn=_met_an_outage,
    )(function)


def _current_flow_run() -> FlowRun | None:
    # Records are shared, so a login in the address is left out.
    address = re.fullmatch(r"(https?://)(?:.*@)?(.*)", flow_run.ui_url or "")
    return FlowRun(id=flow_run.id, url=address[1] + address[2]) if address else None


FLOW_RUN_FINDERS.append(_current_flow_run)


def _met_an_outage(task: object, task_run: object, state: Any) -> bool:
    return is_outage(state.data)
