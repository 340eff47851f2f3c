"""One HTML file with a fit's estimates and every diagnostic plot."""

import base64
import os
from typing import Any

import matplotlib.style
import numpy as np

from ... import __version__
from ...estimation.estimates import Estimates, problem_of
from ...runtime.files import FilePath
from ...storage.atomic import replacing
from ...storage.tables import csv_text
from ..checking import described
from ..effects import standardised
from . import maximum, measurements, population, simulated
from .pages import render
from .shown import Shown

STYLE: Any = {"font.size": 9.5, "svg.fonttype": "none", "svg.hashsalt": "csaem", "savefig.dpi": 170}


def write_report(fit: Estimates, path: FilePath) -> None:
    with (
        replacing(path) as file,
        matplotlib.style.context(["default", STYLE]),
        np.errstate(all="ignore"),
    ):
        file.write(_html(fit).encode("utf-8", "replace"))


def _html(fit: Estimates) -> str:
    problem = problem_of(fit)
    shown = Shown(fit, problem.n_measurements)
    parts = [measurements.data] if shown.measured else []
    parts += [measurements.paths, measurements.predictions] if shown.outputs else []
    parts += [measurements.residuals] if shown.scored else []
    sections = [part(shown) for part in (*parts, simulated.vpc, simulated.events, simulated.levels)]
    scores = standardised(fit).iloc[shown.subjects]
    sections += [population.effects(fit, scores), population.covariates(fit, scores)]
    sections += [maximum.likelihood(fit, problem), maximum.convergence(fit)]
    tables = {"estimates": fit.table.rename_axis("parameter"), "individuals": fit.individuals}
    scope = f"The plots and predictions are of {len(shown.subjects):,} subjects, drawn at random."
    source = os.path.basename(fit.data.source).replace("The table", "a table")
    return render(
        "report.html",
        fit,
        title=f"Fit of {source}",
        scope=scope * (len(shown.subjects) < fit.n_subjects),
        sections=[section for section in sections if section],
        check=str(described(problem)),
        downloads={
            name: base64.b64encode(csv_text(table).encode("utf-8-sig", "replace")).decode()
            for name, table in (tables | {"predictions": shown.table}).items()
        },
        version=__version__,
    )
