import base64
import json
import os
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from starlette.testclient import TestClient

from etch_core.dashboard.app import allowed_hosts, create_app
from etch_core.dashboard.catalogue import Catalogue
from etch_core.dashboard.trends import trend
from etch_core.datasets.selection import EVERY_FRAME
from etch_core.errors import InputError
from etch_core.evaluation.predictions import plan_predictions
from etch_core.evaluation.settings import EvaluationSettings
from etch_core.scans.writing import ply_bytes
from etch_core.store.attempts import recorded_attempt
from etch_core.store.evaluations import commit_evaluation
from etch_core.store.leases import job_lease
from etch_core.store.models import promote
from etch_core.store.records import Decision
from etch_core.store.versions import decisions
from tests.etch_core.body.mock_models import write_files
from tests.etch_core.datasets.toy_source import build_dataset, padded_person, record_model, ref, shifted
from tests.etch_core.evaluation.made_up_runs import PROTOCOL, made_up_run, store_run
from tests.etch_core.evaluation.oracle import evaluate

ERRORS = np.linspace(1, 2, 40)


def client(store):
    return TestClient(create_app(Catalogue(store)), base_url="http://127.0.0.1:8050")


def text(response, status=200):
    assert response.status_code == status
    return " ".join(re.sub(r"<(style|script).*?</\1>|<[^>]*>", " ", response.text, flags=re.DOTALL).split())


def test_new_runs_appear_without_a_restart(any_store):
    dashboard = client(any_store)
    assert "No runs yet" in text(dashboard.get("/"))

    store_run(any_store, made_up_run(ERRORS))
    assert "First run" in text(dashboard.get("/"))

    store_run(any_store, made_up_run(ERRORS + 0.3, model="tuned@2"))
    overview = text(dashboard.get("/"))
    assert "Worse V2V (cm) 1.500 → 1.800 +20.0%" in overview
    assert "Weights tuned@1 → tuned@2" in overview


def test_a_frame_is_shown_from_any_store_even_if_another_method_fitted_it(any_store, tmp_path):
    build_dataset(any_store, {ref(): padded_person(), ref(index=1): padded_person()})
    body = shifted(padded_person(), np.array([0.01, 0, 0])).body.mesh
    folder = str(write_files(tmp_path / "rival", {"ann/walk/0.ply": ply_bytes(body)}))
    planned = plan_predictions(any_store, "data", folder, None, EvaluationSettings(), EVERY_FRAME)
    evaluation, frames = evaluate(any_store, planned)
    commit_evaluation(any_store, evaluation)
    fitted, missing = (f"/runs/{evaluation.id}/frames/{key}" for key in frames.frame_key)
    dashboard = client(any_store)

    figure = json.loads(re.search(r'application/json">(.*?)</script>', dashboard.get(fitted).text)[1])

    [errors_cm] = [trace["intensity"]["bdata"] for trace in figure["data"] if "errors" in trace["meta"]]
    assert np.frombuffer(base64.b64decode(errors_cm), "<f4") == pytest.approx(np.ones(len(body.vertices)), abs=1e-3)
    assert dashboard.get(f"{fitted}/picture.png").content.startswith(b"\x89PNG")
    assert "Missing: there is no prediction" in text(dashboard.get(missing))
    assert "1 missing" in text(dashboard.get(f"/runs/{evaluation.id}"))


def test_a_run_is_set_against_its_own_model_and_split(store):
    store_run(store, made_up_run(ERRORS))
    store_run(store, made_up_run(ERRORS / 9, protocol=PROTOCOL.model_copy(update={"splits": ("dev",)})))
    store_run(store, made_up_run(ERRORS / 9, model="other@1"))
    store_run(store, made_up_run(ERRORS / 2, model="tuned@2"))
    store_run(store, made_up_run(ERRORS * 9, model="NICP", predictions="/outputs"))

    assert "Better V2V (cm) 1.500 → 0.750" in text(client(store).get("/"))


def test_new_data_does_not_move_a_trend(store):
    store_run(store, made_up_run([7], columns={"frame_key": [99]}))
    for version, errors in enumerate([[1, 3], [1, 3, 50, 50], [np.nan, 5, 50, 50]], 1):
        store_run(store, made_up_run(errors, dataset=f"data@{version}"))

    course = trend(Catalogue(store).look().entries, "v2v_cm")

    assert (course.frames[0], course.means[:, 0].tolist(), course.lost[:, 0].tolist()) == (2, [2, 2, 5], [0, 0, 1])
    np.testing.assert_array_equal(course.means[:, 1], [1, 1, np.nan])
    page = text(client(store).get("/trends"))
    assert "1 earlier runs are left out" in page
    assert "1 runs have failed or missing frames" in page
    assert "data data@2 → data@3" in page


@pytest.mark.parametrize("folder", ["evaluations", "metrics"])
@pytest.mark.parametrize("harm", [lambda data: data[:200], lambda data: bytes(len(data))], ids=["cut", "zeroed"])
def test_a_damaged_run_is_named_and_harms_no_other(store, folder, harm):
    store_run(store, made_up_run(ERRORS))
    broken = store_run(store, made_up_run(ERRORS))
    [file] = Path(store.url, folder).glob(f"{broken.id}.*")
    file.write_bytes(harm(whole := file.read_bytes()))
    dashboard = client(store)

    assert f"{file.name} is damaged" in text(dashboard.get("/"))
    assert f"{file.name} is damaged" in text(dashboard.get(f"/runs/{broken.id}"), 409)
    assert "Runs 1" in text(dashboard.get("/runs"))

    file.write_bytes(whole)
    assert " damaged" not in text(dashboard.get("/"))


@pytest.mark.parametrize("errors", [[np.nan] * 4, [0] * 40, [1, np.nan]], ids=["all failed", "perfect", "tiny"])
def test_every_page_copes_with_odd_runs(store, errors):
    store_run(store, made_up_run(errors, created=datetime.now(UTC) - timedelta(days=3)))
    here = f"/runs/{store_run(store, made_up_run(errors)).id}"
    dashboard = client(store)

    for path in ("/", "/runs", "/trends", "/compare", here, f"{here}/frames", f"{here}?metric=seconds"):
        assert not re.search(r"\b(nan|None|inf)\b(?!\.)", text(dashboard.get(path)))
    for suffix in ("md", "csv", "json", "tex"):
        assert "tuned@1" in dashboard.get(f"{here}/tables.{suffix}").text


def test_worst_frames_lead_with_failures_and_can_be_narrowed(store):
    here = f"/runs/{store_run(store, made_up_run([1, 4, np.nan, 2, 3])).id}/frames"

    def order(query):
        return re.findall(r"frame (\d)", text(client(store).get(here + query)))

    assert (order(""), order("?group=loose_garments"), order("?q=ME 3")) == (list("21430"), list("240"), ["3"])


def test_a_dataset_version_tells_what_changed_and_what_was_set_aside(store):
    build_dataset(store, {ref("ann"): None, ref("bob"): None, ref("cy"): None})
    build_dataset(store, {ref("ann"): None, ref("cy"): None, ref("cy", index=1): "cut off", ref("dan"): None})

    page = text(client(store).get("/datasets/data@2"))

    assert "bob/walk removed val 1 0 cy/walk changed val 1 1 dan/walk added val 0 1" in page
    assert "Newly set aside 1 Frame Reason cy/walk/1 cut off" in page
    assert "ann/walk" not in page


def test_a_model_with_a_damaged_curve_still_has_its_page(store):
    build_dataset(store, {ref(split="train"): padded_person()})
    model = record_model(store, "tuned", ["data"])

    assert f"{model.curves.path} is damaged" in text(client(store).get("/models/tuned@1"))


def test_it_only_reads_and_only_for_its_own_names(store):
    here = f"/runs/{store_run(store, made_up_run(ERRORS)).id}"
    dashboard = client(store)

    assert dashboard.get("/", headers={"Host": "elsewhere.example"}).status_code == 400
    assert dashboard.get("/", headers={"Host": "[::1]:8050"}).status_code == 200
    assert dashboard.post("/").status_code == 405
    for path in (
        "/runs/..%2Fx", "/datasets/..%2F..%2Fx@1", "/static/..%2Fapp.py", f"{here}?metric=x", f"{here}/frames/x",
        f"{here}/tables.py", "/runs?page=0", "/compare?before=x&after=y", "/trends?track=x",
    ):  # fmt: skip
        assert "This cannot be shown" in text(dashboard.get(path), 404)


@pytest.mark.parametrize(
    ("host", "address", "others", "answered"),
    [
        ("0.0.0.0", "0.0.0.0", (), []),
        ("::", "::", (), []),
        ("0.0.0.0", "0.0.0.0", ("Lab.example",), ["lab.example"]),
        ("lab.example", "192.0.2.7", (), ["lab.example", "192.0.2.7"]),
    ],
)
def test_listening_beyond_loopback_keeps_the_check_of_names(store, host, address, others, answered):
    dashboard = TestClient(create_app(Catalogue(store), allowed_hosts(host, address, others)))
    names = ("localhost", "lab.example", "192.0.2.7", "elsewhere.example")

    assert [name for name in names if dashboard.get("/", headers={"Host": name}).is_success] == ["localhost", *answered]


@pytest.mark.parametrize("name", ["*", "lab.example:8050", "http://lab.example"])
def test_an_allowed_host_is_a_name_alone(name):
    with pytest.raises(InputError, match="is no host name"):
        allowed_hosts("127.0.0.1", "127.0.0.1", [name])


@pytest.mark.parametrize("column", ["frame_id", "subject", "head_cm"])
@pytest.mark.parametrize("after_start", [False, True])
def test_one_flipped_byte_costs_only_its_run(store, column, after_start):
    store_run(store, made_up_run(ERRORS))
    file = Path(store.locate(store_run(store, made_up_run(ERRORS)).metrics_path))
    dashboard, group = client(store), pq.read_metadata(file).row_group(0)
    if after_start:
        assert "Runs 2" in text(dashboard.get("/runs"))
    [chunk] = [chunk for chunk in map(group.column, range(group.num_columns)) if chunk.path_in_schema == column]
    data = bytearray(file.read_bytes())
    data[chunk.data_page_offset + chunk.total_compressed_size - 3] ^= 255
    file.write_bytes(data)

    overview = text(dashboard.get("/"))

    assert f"{file.name} is damaged" in overview
    assert "First run" in overview


@pytest.mark.parametrize("harm", [lambda frames: frames[1:], lambda frames: frames.assign(sequence=b"bytes")])
def test_metrics_with_wrong_headers_are_damaged(store, harm):
    run = made_up_run(ERRORS)
    harm(run.frames).to_parquet(file := Path(store.locate(store_run(store, run).metrics_path)))

    assert f"{file.name} is damaged" in text(client(store).get("/"))


def test_damage_to_what_no_page_needs_harms_no_page(store):
    file = Path(store.locate(store_run(store, made_up_run(ERRORS)).metrics_path))
    pq.write_table(pq.read_table(file).replace_schema_metadata({"pandas": b"{\xff"}), file)

    assert "First run" in text(client(store).get("/"))


def test_a_mean_that_lacks_scored_frames_says_so_everywhere(store):
    store_run(store, made_up_run(ERRORS))
    run = made_up_run([np.nan, *ERRORS[1:]], columns={"status": "scored"}, seen_sequences=2)
    here, dashboard = f"/runs/{store_run(store, run).id}", client(store)

    assert "Without this metric 0 → 1 of 40 shared frames" in text(dashboard.get("/"))
    assert "without this metric went from 0 to 1" in text(dashboard.get("/compare"))
    assert "trained on 2 of these sequences 1.513 39 of 40 scored frames" in text(dashboard.get("/runs"))
    assert "1 runs have scored frames without this metric" in text(dashboard.get("/trends"))
    for place in ("V2V (cm)", "All frames", "trained on 2 of these sequences 0 0"):
        assert f"{place} 1.513 39 of 40 scored frames" in text(dashboard.get(here))


def test_the_overview_tells_which_version_is_in_use(store):
    build_dataset(store, {ref(split="train"): padded_person()})
    record_model(store, "tuned", ["data"])
    store_run(store, made_up_run(ERRORS))
    decision = Decision(name="tuned", version=1, rival="shipped", promoted=False, reason="Worse on: all.")
    store.create_record(path := decisions(store).path("tuned", 1), decision)
    dashboard = client(store)

    overview = text(dashboard.get("/"))
    assert "tuned@1 is not the promoted version" in overview
    assert "No version is promoted. Last decision, just now : tuned@1 was not promoted over shipped. Worse" in overview

    promote(store, "tuned@1")
    overview = text(dashboard.get("/"))
    assert "tuned@1 promoted" in overview
    assert "is not the promoted version" not in overview

    Path(store.locate(path)).write_bytes(b"{")
    assert "1.json is damaged" in text(dashboard.get("/"))


@pytest.mark.parametrize(("hours", "is_late"), [(23, False), (30, True)])
def test_the_overview_tells_when_a_nightly_run_is_overdue(store, hours, is_late):
    latest = datetime.now(UTC) - timedelta(hours=hours)
    for days, minutes in np.ndindex(3, 3):
        store_run(store, made_up_run([1, 2], created=latest - timedelta(days=days, minutes=minutes)))

    assert ("No recent run" in text(client(store).get("/"))) == is_late

    with job_lease(store) as lease, recorded_attempt(store, "data", lease):
        pass
    assert "No recent run" not in text(client(store).get("/")), "a refresh came, and found nothing new"


def test_the_overview_tells_of_a_failed_refresh_until_one_ends_well(any_store):
    dashboard = client(any_store)
    with job_lease(any_store) as lease:
        with pytest.raises(InputError), recorded_attempt(any_store, "data", lease):
            raise InputError("/scans is not mounted.")
        assert "The last refresh of data failed, just now . /scans is not mounted." in text(dashboard.get("/"))

        with recorded_attempt(any_store, "data", lease):
            assert "failed" not in text(dashboard.get("/"))
    assert "failed" not in text(dashboard.get("/"))


def test_the_overview_tells_of_a_refresh_that_was_killed(store):
    store.touch(lease := "leases/killed.job")
    with recorded_attempt(store, "data", lease):
        os.utime(store.locate(lease), (0, 0))

        assert "It started and never ended" in text(client(store).get("/"))
