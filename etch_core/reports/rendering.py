"""The one way from data to HTML, for reports and for the dashboard."""

import math
from datetime import UTC, datetime, timedelta
from functools import cache
from urllib.parse import urlencode

import jinja2

from etch_core.evaluation.metrics import HIGHER_IS_BETTER
from etch_core.evaluation.scores import coverage
from etch_core.reports.summary import SUBSET_TITLES, TITLES


def render(template: str, *, live: bool, **values: object) -> str:
    """A page that is not `live` has no links into the dashboard, and no scripts."""
    return _templates().get_template(template).render(live=live, **values)


def url(path: str, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    return f"{path}?{given}" if given else path


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(f"etch_core.{name}") for name in ("reports", "dashboard")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"figure": _figure, "grouped": "{:,}".format, "ago": _ago, "span": _span}
    templates.globals |= {"url": url, "titles": TITLES, "subset_titles": SUBSET_TITLES, "rising": HIGHER_IS_BETTER}
    templates.globals |= {"coverage": coverage}
    return templates


def _figure(value: float | None, form: str = ".3f") -> str:
    return "\N{EN DASH}" if value is None or math.isnan(value) else format(value, form).replace("-", "\N{MINUS SIGN}")


def _ago(moment: datetime) -> str:
    age = datetime.now(UTC) - moment
    return f"{_span(age)} ago" if age >= timedelta(minutes=1) else "just now"


def _span(time: timedelta) -> str:
    if (minutes := time // timedelta(minutes=1)) < 120:
        return f"{minutes} min"
    return f"{minutes // 60} hours" if minutes < 48 * 60 else f"{minutes // (24 * 60)} days"
