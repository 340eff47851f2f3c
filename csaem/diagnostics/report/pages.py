"""Fills in the HTML templates beside this file. Everything that goes into them is escaped."""

from functools import cache
from typing import Any

import jinja2

from ...estimation.estimates import Estimates
from ...estimation.summary import criteria, headline, parameter_rows, remarks_on


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("csaem.diagnostics.report", ".")
    return jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )


def render(template: str, fit: Estimates, **more: Any) -> str:
    summary = {"headline": headline(fit), "rows": parameter_rows(fit), "criteria": criteria(fit)}
    return (
        _templates()
        .get_template(template)
        .render(fit=fit, remarks=remarks_on(fit), **summary, **more)
    )


def summary_html(fit: Estimates) -> str:
    return render("summary.html", fit)
