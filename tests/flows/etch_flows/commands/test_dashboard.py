"""The real command, in a real browser."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest
from playwright.sync_api import expect, sync_playwright

from etch_core.reports.evaluation import write_report
from etch_core.store.evaluations import commit_evaluation
from etch_core.store.files import Store
from etch_core.store.lineage import TrainedFiles, TrainingSettings, commit_model, plan_training
from etch_core.store.records import FlowRun
from etch_core.store.tables import to_parquet
from tests.etch_core.datasets.toy_source import build_dataset, padded_person, ref
from tests.etch_core.evaluation.oracle import evaluate, plan

NAMES = ["<script>alert(1)</script>", "../x", "=1+1", '"><img src=x> {{ 7 * 7 }}', "a&b=c#d?%2F", "ann"]
PREFECT_RUN = FlowRun(id="1", url="http://127.0.0.1:4200/flow-runs/flow-run/1")
_PATIENCE_MS = 120_000


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        reason = "Browser tests need `chromium` on PATH (Debian: apt-get install chromium)"
        pytest.fail(reason) if os.environ.get("CI") == "true" else pytest.skip(reason)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--enable-unsafe-swiftshader"])


@pytest.fixture(scope="module")
def served(browser, tmp_path_factory):
    """The dashboard's address, and its store, which does not exist yet."""
    folder = tmp_path_factory.mktemp("dashboard") / "store"
    command = [Path(sys.executable).with_name("etch"), "dashboard", "--port", "0", "--store", folder]
    command += ["--allow-host", "lab.example"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1], folder
        finally:
            process.terminate()


@pytest.fixture
def page(browser, served):
    """Fails the test on any console error, dialog, or request to anywhere but the dashboard."""
    page, problems = browser.new_page(base_url=served[0]), []
    page.set_default_timeout(_PATIENCE_MS)
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    own = (served[0], "data:", "blob:", "file:")
    page.on("request", lambda request: request.url.startswith(own) or problems.append(request.url))
    yield page
    page.close()
    assert problems == []


@pytest.fixture
def store(served):
    yield Store.open(str(served[1]), create=True)
    shutil.rmtree(served[1])


def fill(store):
    """Two runs of six people. The later one is 2 cm off, and fails on ann."""
    frames = {ref(name, outfit=name, tags=(name,)): padded_person(0.01 + n / 1000) for n, name in enumerate(NAMES)}
    build_dataset(store, frames | {ref("cy", split="train"): padded_person(0.02), ref("cy", index=1): NAMES[0]})
    curves = store.add("curves", to_parquet(pa.table({"step": [1, 2], "loss": [2.0, 1.0]})), ".parquet")
    for shift_m, blind_to in [(0.01, ()), (0.02, ("ann/walk/0",))]:
        files = TrainedFiles(store.add("weights", str(shift_m).encode(), ".safetensors"), curves)
        model = commit_model(store, plan_training(store, "tuned", ["data"], TrainingSettings()), files)
        evaluation, _ = evaluate(store, plan(store, model=model.reference), (shift_m, 0, 0), blind_to)
        commit_evaluation(store, evaluation.model_copy(update={"flow_run": PREFECT_RUN}))
    return evaluation


def follow(page, name):
    """Returns the text of the page behind a link, once its figures are drawn."""
    page.get_by_role("link", name=name).first.click()
    return settled(page)


def settled(page):
    page.wait_for_load_state()
    page.locator(".plot:not([data-drawn])").first.wait_for(state="detached")
    return " ".join(page.locator("main").inner_text().split())


def shown_layers(page):
    return page.evaluate(
        "document.querySelector('.plot').data.filter(trace => trace.visible).map(trace => trace.meta[0])"
    )


def test_an_empty_store_says_what_to_do(page, served):
    page.goto("/")

    for name in ("Runs", "Trends", "Compare", "Models", "Datasets", "Overview"):
        assert "then reload this page" in follow(page, name)
    assert served[0].startswith("http://127.0.0.1:")
    assert not served[1].exists()


def test_from_the_overview_to_a_frame_in_3d_and_through_every_page(page, store):
    evaluation = fill(store)
    files = {path: path.stat().st_mtime_ns for path in Path(store.url).rglob("*")}

    page.goto("/")
    assert "Worse V2V (cm) 1.00" in settled(page)
    expect(page.get_by_role("link", name="Prefect run")).to_have_attribute("href", PREFECT_RUN.url)
    page.locator("a.picture:has(img)").first.click()

    assert "V2V (cm) 1.00 2.00" in settled(page)
    assert shown_layers(page) == ["scan", "fitted"]
    assert page.evaluate("document.querySelector('.plot canvas').getContext('webgl').getError()") == 0
    for name in ("True body", "Predicted markers", "Predicted tightness"):
        page.get_by_label(name).check()
    page.reload()
    settled(page)
    assert shown_layers(page) == ["scan", "fitted", "markers", "tightness", "truth"]

    assert "1 failed" in follow(page, "tuned@2 on data@1")
    frames = follow(page, "All frames →")
    assert all(f"{name}/walk/0" in frames for name in NAMES)
    assert "Failed: fit: Only 0 markers" in follow(page, "ann/walk/0")
    for name in NAMES[:5]:
        page.goto(f"/runs/{evaluation.id}")
        page.get_by_text("By subject").click()
        page.get_by_role("link", name=name, exact=True).click()
        assert "Worst frames 1 " in settled(page)
        expect(page.get_by_role("link", name=f"{name}/walk/0")).to_be_visible()
    for link, words in [
        ("Trends", "the 6 frames that these 2 runs share"),
        ("Compare", "Failed 0 → 1 of 6 shared frames"),
        ("Models", "tuned@1 promoted"),
        ("tuned@2", "Loss"),
        ("Datasets", "data@1"),
        ("data@1", f"cy/walk/1 {NAMES[0]}"),
    ]:
        assert words in follow(page, link)
    assert files == {path: path.stat().st_mtime_ns for path in Path(store.url).rglob("*")}

    write_report(store, evaluation)
    page.goto(Path(store.locate(evaluation.report_path)).as_uri())
    assert f"{NAMES[0]}/walk/0" in settled(page)
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 3

    Path(store.locate(evaluation.metrics_path)).write_bytes(b"cut off")
    page.goto("/")
    overview = settled(page)
    assert f"{evaluation.metrics_path} is damaged" in overview
    assert "tuned@1 on data@1" in overview


def test_only_listed_host_names_are_answered(page):
    answers = [page.request.get("/", headers={"Host": name}).status for name in ("lab.example", "elsewhere.example")]

    assert answers == [200, 400]


def test_a_taken_port_is_explained(etch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Address already in use" in etch("dashboard", "--port", taken.getsockname()[1], fails=True)
