import io
import json

import numpy as np
import pandas as pd
import pytest

from etch_core.evaluation.published import benchmark_of
from etch_core.reports.summary import methods, summarise
from etch_core.reports.tables import Tables
from tests.etch_core.datasets.toy_source import build_dataset, ref
from tests.etch_core.evaluation.made_up_runs import PROTOCOL, made_up_run


def tables(run, others=()):
    return Tables.of(run, methods(run.evaluation, [other.evaluation for other in others]))


def test_aggregates_equal_plain_pandas():
    rng = np.random.default_rng(0)
    errors = np.where(rng.random(240) < 0.1, np.nan, rng.lognormal(size=240))
    tags = [["studio", "night"][: n % 3] for n in range(240)]
    run = made_up_run(errors, columns={"outfit": rng.choice(["coat", "skirt"], 240), "tags": tags, "lists": tags})
    frames = run.frames.assign(tag=tags, list=tags)

    rows = pd.read_csv(io.StringIO(tables(run).csv())).query("metric == 'v2v_cm'").set_index(["by", "name"])

    groups = {("subset", "all"): frames, ("subset", "loose_garments"): frames[frames.loose_garments]}
    for by in ("subject", "outfit", "gender", "tag", "list"):
        groups |= {(by, name): members for name, members in frames.explode(by).groupby(by)}
    assert len(groups) == 39
    for key, members in groups.items():
        values, row = members.v2v_cm, rows.loc[key]
        assert [row["frames"], row["failed"], row["count"]] == [len(values), values.isna().sum(), values.count()]
        assert list(row[["mean", "median", "p95"]]) == pytest.approx([values.mean(), *values.quantile([0.5, 0.95])])
    assert rows.low["subset", "all"] < rows["mean"]["subset", "all"] < rows.high["subset", "all"]
    assert np.isnan(rows.low["subject", "subject 0"])


def test_a_group_of_few_subjects_has_an_interval_from_its_sequences():
    run = made_up_run(np.linspace(1, 2, 200), columns={"extreme_shapes": np.arange(200) < 32}, split_by_subject=True)

    [spread] = [g.spreads["v2v_cm"] for g in summarise(run, "subset", ["v2v_cm"]) if g.name == "extreme_shapes"]

    assert 1 < spread.low < spread.mean < spread.high < 1.16


def test_seen_data_and_partial_means_are_marked_in_every_format():
    other = made_up_run([1, np.nan], columns={"status": "scored"}, model="other@1", seen_sequences=3)
    written, note = tables(made_up_run([2, 2]), [other]), "trained on 3 of these sequences"

    assert f"| other@1 ({note}) | 2 | 0 | 0 | 1.000 (1 of 2 scored frames) |" in written.markdown()
    assert f"other@1 ({note}) & 2 & 0 & 0 & 1.000 (1 of 2 scored frames) &" in written.latex()
    assert "| All frames | 2 | 0 | 0 | 1.000 (1 of 2 scored frames) |" in tables(other).markdown()
    for row in (json.loads(written.json())["rows"][0], pd.read_csv(io.StringIO(written.csv())).iloc[0]):
        assert [row[name] for name in ("name", "note", "scored", "count")] == ["other@1", note, 2, 1]


def test_names_stay_text_in_every_format():
    names = ["=1+1", " @cmd;-2", "<script>|*a*\n", r"\input{../x}_&%"]
    written = tables(made_up_run([1, 2, 3, 4], columns={"subject": names}))

    assert set(pd.read_csv(io.StringIO(written.csv())).query("by == 'subject'").name) == {
        "'=1+1", "' @cmd;'-2", *names[2:]
    }  # fmt: skip
    assert {row["name"] for row in json.loads(written.json())["rows"] if row["by"] == "subject"} == set(names)
    assert r"| \<script\>\|\*a\* | 1 | 0 | 0 | 3.000 |" in written.markdown()
    assert r"\textbackslash{}input\{../x\}\_\&\% & 1 & 0 & 0 & 4.000 &" in written.latex()


def test_methods_share_a_table_only_on_the_same_frames():
    dev = PROTOCOL.model_copy(update={"splits": ("dev",)})
    others = [
        made_up_run([9], model="NICP", predictions="/old"),
        made_up_run([3, np.nan], model="NICP", predictions="/new"),
        made_up_run([1], model="PTF", dataset="data@2"),
        made_up_run([1], model="shipped", protocol=dev),
    ]

    text = tables(made_up_run([2, 2]), others).markdown()

    assert (
        "| tuned@1 | 2 | 0 | 0 | 2.000 | 1.000 |\n| NICP (from its output files) | 2 | 1 | 0 | 3.000 | 1.500 |\n\n"
        in text
    )
    assert "published" not in text.lower()
    assert "| ETCH (published) | - | - | - | 1.647 | 0.922 |" in tables(made_up_run([2], benchmark="CAPE")).markdown()


@pytest.mark.parametrize(
    ("kind", "take", "changes", "benchmark"),
    [
        ("cape", ("00122", "shortlong_tilt"), {}, "CAPE"),
        ("etch", ("00122", "shortlong_tilt"), {}, "CAPE"),
        ("etch", ("00122", "Inner_Take5"), {}, "4D-Dress"),
        ("etch", ("00122", "Inner_Take2"), {}, None),
        ("folder", ("00122", "Inner_Take5"), {}, None),
        ("4d-dress", ("00122", "Inner_Take5"), {"splits": ("dev",)}, None),
        ("4d-dress", ("00122", "Inner_Take5"), {"selection": {"subject": ("00122",)}}, None),
    ],
)
def test_published_figures_belong_to_one_dataset_and_split(store, kind, take, changes, benchmark):
    dataset = build_dataset(store, {ref(*take): None}, kind=kind)

    assert benchmark_of(dataset, PROTOCOL.model_copy(update=changes)) == benchmark
