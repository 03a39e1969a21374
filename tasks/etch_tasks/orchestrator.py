"""Prefect, with telemetry off. It reads its settings as it is imported, so other modules get it from here."""

import logging
import os
from collections.abc import Callable
from typing import ParamSpec, TypeVar

for _name, _value in {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "WARNING",
}.items():
    os.environ.setdefault(_name, _value)

from prefect import Flow, Task, get_client, task  # noqa: E402
from prefect.cache_policies import NO_CACHE  # noqa: E402
from prefect.settings import PREFECT_API_URL, temporary_settings  # noqa: E402
from prefect_dask.task_runners import DaskTaskRunner  # noqa: E402

__all__ = ["PREFECT_API_URL", "DaskTaskRunner", "Flow", "Task", "get_client", "stage", "temporary_settings"]

# The runs' logs go to the server only. An error reaches the caller, and need not be printed by each run on its way.
for _logger in ("prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_logger).propagate = False
# These warn whenever they flush their last items at exit.
for _logger in ("EventsWorker", "APILogWorker"):
    logging.getLogger(_logger).setLevel(logging.ERROR)

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def stage(function: Callable[Parameters, Result]) -> Task[Parameters, Result]:
    """A task that finds its finished work in the store. Prefect's cache could not tell that a file has gone."""
    return task(cache_policy=NO_CACHE, persist_result=False)(function)
