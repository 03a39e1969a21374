"""A run's tables for papers, issues and spreadsheets. In each, a name stays text."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, fields

from etch_core.evaluation.published import SOURCE
from etch_core.evaluation.runs import Run
from etch_core.evaluation.scores import coverage
from etch_core.reports.summary import (
    GROUPINGS,
    TITLES,
    Group,
    Method,
    Spread,
    measured,
    measured_parts,
    ranking_metric,
    summarise,
)
from etch_core.store.records import Evaluation

_GROUP_COLUMNS = ("by", "name", "frames", "failed", "missing", "scored")
_COLUMNS = (*_GROUP_COLUMNS, "metric", *(field.name for field in fields(Spread)), "note")
_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "°": r"\textdegree{}",
    # After a row's end, these would be read as its options.
    "[": "{[}",
    "*": "{*}",
}


@dataclass(frozen=True)
class Tables:
    evaluation: Evaluation
    methods: Sequence[Method]
    groups: Sequence[Group]

    @classmethod
    def of(cls, run: Run, methods: Sequence[Method]) -> "Tables":
        metrics = measured(run.evaluation) + measured_parts(run)
        return cls(run.evaluation, methods, [group for by in GROUPINGS for group in summarise(run, by, metrics)])

    def markdown(self) -> str:
        def line(cells: Sequence[str]) -> str:
            return f"| {' | '.join(map(_markdown, cells))} |"

        blocks = [f"# {_markdown(self._title())}"]
        for heading, *rows in self._printed():
            blocks.append("\n".join([line(heading), "|:--" + "|--:" * (len(heading) - 1) + "|", *map(line, rows)]))
        return "\n\n".join([*blocks, "\n".join(f"- {_markdown(note)}" for note in self._notes())]) + "\n"

    def latex(self) -> str:
        def line(cells: Sequence[str]) -> str:
            return " & ".join(" ".join(cell.split()).translate(str.maketrans(_LATEX)) for cell in cells) + r" \\"

        lines = [f"% {' '.join(note.split())}" for note in (self._title(), *self._notes(), "Needs booktabs.")]
        for heading, *rows in self._printed():
            lines += ["", rf"\begin{{tabular}}{{l{'r' * (len(heading) - 1)}}}", r"\toprule", line(heading), r"\midrule"]
            lines += [*map(line, rows), r"\bottomrule", r"\end{tabular}"]
        return "\n".join(lines) + "\n"

    def csv(self) -> str:
        file = io.StringIO()
        writer = csv.DictWriter(file, _COLUMNS)
        writer.writeheader()
        # A spreadsheet would run a cell that starts like a formula, also where it splits at semicolons or tabs.
        writer.writerows(
            row | {"name": re.sub(r"(^|[;\t\r\n])(?=[\s\"]*[=+@-])", r"\1'", str(row["name"]))} for row in self._rows()
        )
        return file.getvalue()

    def json(self) -> str:
        record = self.evaluation.model_dump(mode="json", exclude={"work"})
        return json.dumps({"evaluation": record, "rows": list(self._rows())}, allow_nan=False) + "\n"

    def _title(self) -> str:
        return f"{self.evaluation.model} on {self.evaluation.dataset}"

    def _notes(self) -> list[str]:
        evaluation = self.evaluation
        return [
            f"Split {' and '.join(evaluation.protocol.splits)}; code {evaluation.code}; evaluation {evaluation.id}.",
            "Failed and missing frames are in no mean. The subsets are ours, not the paper's.",
            *([f"Published figures: {SOURCE}."] if evaluation.benchmark else []),
            *evaluation.deviations,
            *evaluation.notes,
        ]

    def _rows(self) -> Iterator[dict[str, object]]:
        for method in self.methods:
            counts = method.score.model_dump(include=set(_GROUP_COLUMNS)) if method.score else {}
            names = {"by": "method" if method.score else "published", "name": method.name, "note": method.note}
            means = [
                {"metric": metric, "count": method.score.counts.get(metric) if method.score else None, "mean": mean}
                for metric, mean in method.means.items()
                if mean is not None
            ]
            yield from (names | counts | mean for mean in means or [{}])
        for group in self.groups:
            counts = {column: getattr(group, column) for column in _GROUP_COLUMNS}
            spreads = [{"metric": metric} | asdict(spread) for metric, spread in group.spreads.items()]
            yield from (counts | spread for spread in spreads or [{}])

    def _printed(self) -> Iterator[list[list[str]]]:
        """Each table as rows of text, the heading first."""
        metrics, counts = measured(self.evaluation), ("frames", "failed", "missing")
        ranking = ranking_metric(metrics)
        heading = [*map(str.capitalize, counts), *(TITLES[name] for name in metrics)]
        yield [["Method", *heading]] + [
            [
                method.name + f" ({method.note})" * bool(method.note),
                *(str(getattr(method.score, name, "-")) for name in counts),
                *(_method_mean(method, name) for name in metrics),
            ]
            for method in self.methods
        ]
        tails = [f"{TITLES[ranking]}, {name}" for name in ("95% interval", "median", "95th percentile")]
        for by in dict.fromkeys(group.by for group in self.groups):
            yield [[by.capitalize(), *heading, *tails]] + [
                [
                    group.title,
                    *(str(getattr(group, name)) for name in counts),
                    *(_mean(group.spreads[name].mean, group.spreads[name].count, group.scored) for name in metrics),
                    *_tails(group.spreads.get(ranking)),
                ]
                for group in self.groups
                if group.by == by
            ]


@dataclass(frozen=True)
class TableFormat:
    title: str
    media_type: str
    write: Callable[[Tables], str]


FORMATS = {
    "md": TableFormat("Markdown", "text/markdown", Tables.markdown),
    "csv": TableFormat("CSV", "text/csv", Tables.csv),
    "json": TableFormat("JSON", "application/json", Tables.json),
    "tex": TableFormat("LaTeX", "text/x-tex", Tables.latex),
}


def _tails(spread: Spread | None) -> list[str]:
    if spread is None:
        return ["-"] * 3
    interval = "-" if spread.low is None else f"{_figure(spread.low)} to {_figure(spread.high)}"
    return [interval, _figure(spread.median), _figure(spread.p95)]


def _method_mean(method: Method, metric: str) -> str:
    mean, score = method.means.get(metric), method.score
    return _mean(mean, score.counts.get(metric), score.scored) if score else _figure(mean)


def _mean(mean: float | None, count: int | None, scored: int) -> str:
    return f"{_figure(mean)} ({part})" if (part := coverage(count, scored)) else _figure(mean)


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$!#])", r"\\\1", " ".join(text.split()))
