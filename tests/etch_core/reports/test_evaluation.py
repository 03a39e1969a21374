import base64
import io
from html.parser import HTMLParser

from PIL import Image

from etch_core.reports.evaluation import write_report
from tests.etch_core.datasets.toy_source import build_dataset, padded_person, ref
from tests.etch_core.evaluation.oracle import evaluate, plan


class Page(HTMLParser):
    def __init__(self, store, **oracle):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        planned = plan(store)
        self.evaluation = evaluate(store, planned, **oracle)[0]
        write_report(store, self.evaluation)
        self.feed(store.read(self.evaluation.report_path).decode())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text = " ".join(f"{self.text} {data}".split())


def test_the_report_records_scores_protocol_and_versions(store):
    build_dataset(store, {ref(): padded_person()}, missing=("bob/run (val)",))

    page = Page(store, shift_m=(0.01, 0, 0))

    for fact in (
        "V2V (cm) 1.00", "MPJPE (cm) 1.00", "Loose garments", "Extreme shapes", "Challenging poses", "ann/walk/0",
        "every frame", "500 points", "true gender", "10 betas", "22 joints", "centimetres", "other@1 on data@1",
        "Partial split: the source lacks bob/run", "0 of 1 subjects seen", page.evaluation.code,
    ):  # fmt: skip
        assert fact in page.text
    assert all(link.startswith("data:") for link in page.links)
    tables = [base64.b64decode(link.partition(",")[2]) for link in page.links[1:5]]
    assert tables == [store.read(path) for path in page.evaluation.table_paths.values()]
    assert len(page.links[5:]) == 3
    for link in page.links[5:]:
        assert Image.open(io.BytesIO(base64.b64decode(link.removeprefix("data:image/png;base64,")))).height > 100


def test_users_text_stays_text(store):
    name, reason = "<script>alert(1)</script>", '"><iframe src=x> {{ 7 * 7 }}'
    build_dataset(store, {ref(name): padded_person(), ref(name, index=1): reason, ref(name, index=2): None})

    page = Page(store, blind_to=(f"{name}/walk/2",))

    assert page.tags.isdisjoint({"script", "iframe"})
    assert f"{name}/walk/1 {reason}" in page.text
    assert f"{name}/walk/2 fit: Only 0 markers" in page.text
    assert "1 failed 1 set aside" in page.text


def test_a_run_in_which_every_frame_fails_still_has_a_report(store):
    build_dataset(store, {ref(): padded_person()})

    assert "No frame was scored" in Page(store, blind_to=("ann/walk/0",)).text


def test_frames_without_true_bodies_are_pictured_but_not_scored(store):
    build_dataset(store, {ref(): None})

    page = Page(store)

    assert "1 fitted without a true body" in page.text
    assert "V2V (cm)" not in page.text
    assert page.links[-1].startswith("data:image/png")
