"""`etch serve` and `etch deploy`: the deployments on one machine, or on work pools."""

import asyncio
import os
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter, validators

from etch_core.errors import InputError
from etch_core.store.files import Store
from etch_flows import tether
from etch_flows.commands.output import print_table
from etch_flows.commands.stages import Place
from etch_flows.resources import LOCAL

if TYPE_CHECKING:
    from subprocess import Popen

    from etch_flows.settings_file import Settings

SettingsFile = Annotated[Path | None, Parameter(help="The settings file. By default ./etch.toml, if there is one.")]
Port = Annotated[int, Parameter(validator=validators.Number(gte=1, lte=65_535))]
_POLL_S = 1


def serve(
    *, settings: SettingsFile = None, port: Port = 4200, dashboard_port: Port = 8050, place: Place = LOCAL
) -> None:
    """
    Parameters
    ----------
    port
        The port of the Prefect server, on 127.0.0.1.
    dashboard_port
        The port of the dashboard, on 127.0.0.1.
    """
    from etch_flows.cluster import shared_cluster
    from etch_flows.server_process import start_server
    from etch_flows.settings_file import read_settings
    from etch_tasks.orchestrator import PREFECT_API_URL, temporary_settings

    chosen = read_settings(settings, place)
    store = Store.open(chosen.general.resources.store, create=True)
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        url, server = start_server(port, standing=True)
        stack.callback(tether.stop, server)
        options = ("--port", str(dashboard_port), "--host", "127.0.0.1", "--store", store.url)
        stack.callback(tether.stop, dashboard := tether.start("etch_flows.cli:main", "dashboard", *options))
        # Each run is a process of its own, which inherits these.
        os.environ |= {"PREFECT_API_URL": url, "ETCH_STORE": store.url}
        stack.enter_context(temporary_settings({PREFECT_API_URL: url}))
        if not chosen.general.resources.cluster:
            os.environ["ETCH_SCHEDULER"] = str(stack.enter_context(shared_cluster(chosen.general.resources)).scheduler)
        _install(chosen)
        ready = f"Serving {store.url}. Ctrl-C stops everything.\n  Prefect: {url.removesuffix('/api')}"
        ready += f"\n  For Prefect's commands: export PREFECT_API_URL={url}"
        asyncio.run(_run_deployments(chosen, {"Prefect server": server, "dashboard": dashboard}, ready))


def deploy(*, settings: SettingsFile = None) -> None:
    from etch_flows.deployments import deploy_to_pools
    from etch_flows.server import require_server
    from etch_flows.settings_file import read_settings

    chosen = read_settings(settings)
    require_server()
    _install(chosen)
    print_table(("Deployment", "Work pool"), deploy_to_pools(chosen).items())
    print("Each pool needs a worker: prefect worker start --pool NAME")


def _install(settings: "Settings") -> None:
    from etch_flows.alerts import install_automations
    from etch_flows.deployments import stop_old_schedules

    if not install_automations(settings.general.silence_minutes):
        print("To be told of failures, crashes and regressions, set ETCH_WEBHOOK_URL.")
    for name in stop_old_schedules(settings):
        print(f"{name} has no schedule any more, since the settings give it none.")


async def _run_deployments(settings: "Settings", helpers: dict[str, "Popen[bytes]"], ready: str) -> None:
    """Until a signal comes or a helper ends. The runner then cancels its runs and pauses the schedules."""
    from prefect.runner import Runner

    from etch_flows.deployments import define

    runner = Runner("etch", query_seconds=_POLL_S, prefetch_seconds=0)
    for deployment in settings.deployments:
        # The workers that were asked for are already running, and every run shares them.
        own = deployment.parameters["resources"]
        if not own.get("cluster") and own.get("workers") == settings.general.resources.workers:
            own.pop("workers", None)
        await runner.aadd_deployment(define(deployment))
    rows = [(f"{d.flow}/{d.name}", d.schedule.cron if d.schedule else "") for d in settings.deployments]
    print_table(("Deployment", "Schedule"), rows)
    print(ready, flush=True)
    running = asyncio.create_task(runner.start())
    try:
        while not (await asyncio.wait([running], timeout=1))[0]:
            for name, helper in helpers.items():
                if helper.poll() is not None:
                    raise InputError(f"The {name} has stopped, so everything else stops too.")
    finally:
        if runner.started:
            await runner.astop()
        await running
