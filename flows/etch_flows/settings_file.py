"""`etch.toml`: where the deployments run, and which of them have parameters and a schedule of their own."""

import inspect
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from etch_core.errors import InputError
from etch_core.store.references import check_name
from etch_flows.evaluate import evaluate
from etch_flows.fit import fit
from etch_flows.preprocess import preprocess
from etch_flows.refresh import refresh
from etch_flows.resources import LOCAL, Resources
from etch_flows.study import study
from etch_flows.train import train
from etch_tasks.orchestrator import Flow

DEFAULT_FILE = Path("etch.toml")
DEFAULT_DEPLOYMENT = "default"
FLOWS: dict[str, Flow[..., Any]] = {flow.name: flow for flow in (refresh, preprocess, train, evaluate, study, fit)}
_MAX_BYTES = 1 << 20
_CLUSTER_KEYS = {"scheduler", "cluster"}


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Pools(_Table):
    cpu: str = Field(default="cpu", pattern=r"^\w[\w.-]*$")
    gpu: str | None = Field(default=None, pattern=r"^\w[\w.-]*$")
    """For the flows that train or infer. By default they share the other pool."""


class General(_Table):
    resources: Resources = LOCAL
    pools: Pools = Pools()
    silence_minutes: float = Field(default=10, ge=4, le=10_080)
    """A run that sends no heartbeat for this long counts as crashed. Prefect sends one every three minutes."""


class Timing(_Table):
    cron: str | None = None
    timezone: str = "UTC"


@dataclass(frozen=True)
class Deployment:
    flow: str
    name: str
    parameters: dict[str, Any]
    schedule: Any = None


@dataclass(frozen=True)
class Settings:
    general: General
    deployments: list[Deployment]


def read_settings(path: Path | None, options: Resources = LOCAL) -> Settings:
    """With no path, ./etch.toml if there is one. Relative paths in the file start at its own folder.

    Whatever `options` sets takes the place of the file's `[resources]`.
    """
    file = path or DEFAULT_FILE
    tables = read_toml(file) if path or file.exists() else {}
    with chdir(file.parent):
        with explained(file, ""):
            general = General.model_validate({key: value for key, value in tables.items() if key not in FLOWS})
        shared = _over(_given(options), _given(general.resources))
        general = general.model_copy(update={"resources": Resources(**shared)})
        deployments = []
        for flow in FLOWS:
            named = tables.get(flow, {})
            if not (isinstance(named, dict) and all(isinstance(table, dict) for table in named.values())):
                raise InputError(f"{file}: give each deployment of {flow} a name, as in [{flow}.nightly].")
            if DEFAULT_DEPLOYMENT not in named:
                deployments.append(Deployment(flow, DEFAULT_DEPLOYMENT, {"resources": dict(shared)}))
            for name, table in named.items():
                with explained(file, f"{flow}.{name}"):
                    deployments.append(_deployment(flow, check_name(name), table, shared))
    return Settings(general, deployments)


def read_toml(file: Path) -> dict[str, Any]:
    if file.stat().st_size > _MAX_BYTES:
        raise InputError(f"{file} has over a megabyte, so it is no settings file.")
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{file} is not TOML in UTF-8: {error}.") from error


def _deployment(flow: str, name: str, table: Mapping[str, Any], shared: dict[str, Any]) -> Deployment:
    from prefect.client.schemas.schedules import CronSchedule

    fields: dict[str, Any] = {
        parameter.name: (parameter.annotation, ... if parameter.default is parameter.empty else parameter.default)
        for parameter in inspect.signature(FLOWS[flow].fn).parameters.values()
    }
    checked = create_model(flow, __base__=Timing, **fields).model_validate(table)
    parameters = checked.model_dump(mode="json", exclude_unset=True, exclude=set(Timing.model_fields))
    parameters["resources"] = _over(parameters.get("resources", {}), shared)
    schedule = None if checked.cron is None else CronSchedule(cron=checked.cron, timezone=checked.timezone)
    return Deployment(flow, name, parameters, schedule)


def _given(resources: Resources) -> dict[str, Any]:
    return resources.model_dump(mode="json", exclude_defaults=True)


def _over(own: dict[str, Any], shared: dict[str, Any]) -> dict[str, Any]:
    """A cluster of one's own replaces the shared one, however each is named."""
    replaced = _CLUSTER_KEYS if own.keys() & _CLUSTER_KEYS else set()
    return {key: value for key, value in shared.items() if key not in replaced} | own


@contextmanager
def explained(file: Path, table: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        # Pydantic's own text would repeat the input, which may be a URL with a secret in it.
        first = error.errors()[0]
        key = ".".join(filter(None, [table, *map(str, first["loc"])]))
        cause = "no such setting" if first["type"] == "extra_forbidden" else first["msg"].removeprefix("Value error, ")
        raise InputError(": ".join(filter(None, [str(file), key, cause]))) from None
