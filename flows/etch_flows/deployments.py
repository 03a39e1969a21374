"""The deployments, defined once: `etch serve` runs them itself, and `etch deploy` hands them to work pools."""

from typing import TYPE_CHECKING, Any

from etch_core.store.files import store_url
from etch_flows.settings_file import FLOWS, Deployment, Settings
from etch_tasks.environment import NO_TELEMETRY
from etch_tasks.orchestrator import TAG, get_client

if TYPE_CHECKING:
    from prefect.deployments.runner import RunnerDeployment

_USE_A_NETWORK = ("refresh", "train", "evaluate", "study")


def define(deployment: Deployment, **placement: Any) -> "RunnerDeployment":
    from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
    from prefect.deployments.runner import RunnerDeployment
    from prefect.types.entrypoint import EntrypointType

    # A schedule that is quicker than its runs must not pile them up. The limit for each dataset is the flows' own.
    skip_if_busy = ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW)
    return RunnerDeployment.from_flow(
        FLOWS[deployment.flow],
        deployment.name,
        schedules=[deployment.schedule] if deployment.schedule else None,
        concurrency_limit=skip_if_busy if deployment.schedule else None,
        parameters=deployment.parameters,
        tags=[TAG],
        paused=False,
        # A module path needs no source tree, only the installed package.
        entrypoint_type=EntrypointType.MODULE_PATH,
        **placement,
    )


def deploy_to_pools(settings: Settings) -> dict[str, str]:
    """Returns each deployment's pool. One that is missing is created, for process workers."""
    from prefect.client.schemas.actions import WorkPoolCreate
    from prefect.workers.process import ProcessWorker

    pools, placed = settings.general.pools, {}
    with get_client(sync_client=True) as client:
        for name in {pools.cpu, pools.gpu or pools.cpu} - {pool.name for pool in client.read_work_pools()}:
            template = ProcessWorker.get_default_base_job_template()
            client.create_work_pool(WorkPoolCreate(name=name, type="process", base_job_template=template))
    for deployment in settings.deployments:
        pool = pools.gpu if pools.gpu and deployment.flow in _USE_A_NETWORK else pools.cpu
        # A pool runs each flow in a folder that it then deletes, so the default store must be settled here. It goes
        # into the environment because `-p resources=...` replaces that whole parameter.
        environment = NO_TELEMETRY | {"ETCH_STORE": store_url(deployment.parameters["resources"].get("store"))}
        define(deployment, work_pool_name=pool, job_variables={"env": environment}).apply()
        placed[f"{deployment.flow}/{deployment.name}"] = pool
    return placed


def stop_old_schedules(settings: Settings) -> list[str]:
    """Removes the schedules of our deployments that have none in the settings any more. Returns their names."""
    from prefect.client.schemas.filters import DeploymentFilter, DeploymentFilterTags

    scheduled = {f"{deployment.flow}/{deployment.name}" for deployment in settings.deployments if deployment.schedule}
    stopped = []
    with get_client(sync_client=True) as client:
        for old in client.read_deployments(deployment_filter=DeploymentFilter(tags=DeploymentFilterTags(all_=[TAG]))):
            if old.schedules and (name := f"{client.read_flow(old.flow_id).name}/{old.name}") not in scheduled:
                for schedule in old.schedules:
                    client.delete_deployment_schedule(old.id, schedule.id)
                stopped.append(name)
    return stopped
