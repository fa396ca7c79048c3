"""The Jinja environment, and the form in which charts reach the page.

Templates receive only strings, numbers, tuples and dictionaries, so type checks cover all access
to result objects.
"""

from functools import cache

import jinja2

from actsure.report.charts.theme import Spec

# Above this count of marks, a chart is rendered on a canvas instead of as SVG.
_MAX_SVG_MARKS = 1500


@cache
def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("actsure.report", "templates"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment


def get_template(name: str) -> jinja2.Template:
    return _create_environment().get_template(name)


def build_chart_options(title: str, datasets: Spec, mark_count: int = 0) -> Spec:
    """Return the options of ``createChart`` in ``charts.js``, for a specification without data."""
    return {"title": title, "datasets": datasets, "renderer": choose_renderer(mark_count)}


def choose_renderer(mark_count: int) -> str:
    return "canvas" if mark_count > _MAX_SVG_MARKS else "svg"
