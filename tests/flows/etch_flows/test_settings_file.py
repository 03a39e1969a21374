import pytest

from etch_core.errors import InputError
from etch_flows.deployments import define
from etch_flows.resources import Resources
from etch_flows.settings_file import FLOWS, read_settings

NIGHTLY = """
[resources]
store = "store"
scheduler = "tcp://127.0.0.1:8786"

[refresh.nightly]
cron = "0 2 * * *"
timezone = "Europe/Zurich"
name = "studio"
settings = { kind = "folder", source = "scans" }
resources = { cluster = "dask_jobqueue.SLURMCluster" }
"""


def read(tmp_path, text, **options):
    (tmp_path / "etch.toml").write_bytes(text.encode())
    settings = read_settings(tmp_path / "etch.toml", Resources(**options))
    return {f"{deployment.flow}/{deployment.name}": deployment for deployment in settings.deployments}


@pytest.mark.parametrize("text", [NIGHTLY, "\ufeff" + NIGHTLY.replace("\n", "\r\n")])
def test_paths_start_at_the_file_and_the_nearest_setting_wins(tmp_path, text):
    deployments = read(tmp_path, text, device="cpu")

    assert set(deployments) == {"refresh/nightly", *(f"{flow}/default" for flow in FLOWS)}
    nightly = define(deployments["refresh/nightly"])
    assert nightly.parameters == {
        "name": "studio",
        "settings": {"kind": "folder", "source": f"{tmp_path}/scans"},
        "resources": {"store": f"{tmp_path}/store", "device": "cpu", "cluster": "dask_jobqueue.SLURMCluster"},
    }
    assert (nightly.entrypoint, nightly.concurrency_limit) == ("etch_flows.refresh.refresh", 1)
    assert nightly.schedules[0].schedule.timezone == "Europe/Zurich"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("cron =", "crom =", "refresh.nightly.crom: no such setting"),
        ("0 2 * * *", "at two", "refresh.nightly.cron: Invalid cron"),
        ("Zurich", "Zurik", "timezone"),
        ('name = "studio"', "", "refresh.nightly.name: Field required"),
        ('"scans"', '"s3://key:secret@bucket"', "must not hold credentials"),
        ("refresh.nightly", "refresh", r"as in \[refresh.nightly\]"),
        ("refresh.nightly", "refersh.nightly", "refersh: no such setting"),
        ('"store"', "store", "is not TOML"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message) as refusal:
        read(tmp_path, NIGHTLY.replace(old, new))

    assert "etch.toml" in str(refusal.value)
    assert "secret" not in str(refusal.value)


def test_every_parameter_is_described(tmp_path):
    for deployment in read(tmp_path, "").values():
        schema = define(deployment)._parameter_openapi_schema
        for properties in [schema.properties, *(model["properties"] for model in schema.definitions.values())]:
            assert [name for name, field in properties.items() if not field.get("description")] == []
