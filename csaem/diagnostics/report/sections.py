"""One HTML file with a fit's estimates and every diagnostic plot."""

import base64
import io
import os
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ... import __version__
from ...estimation.estimates import Estimates
from ...model.families.family import Family
from ...runtime.files import FilePath
from ...runtime.seeds import Seed
from ...storage.atomic import replacing
from ...storage.tables import csv_text
from .. import checks, outcomes, prediction
from ..checking import described
from ..effects import first_values, shrinkage, standardised
from ..landscape import likelihood_grid
from ..plots import painting
from ..residuals import one_step_residuals
from ..scene import Scene, observations, problem_of
from .pages import render

MOST_SUBJECTS, MOST_MEASUREMENTS = 1000, 30_000  # that the plots show
MOST_PATHS, MOST_COVARIATES, MOST_EFFECTS, MOST_LEVELS = 12, 4, 10, 8
WIDTH = 10.2  # inches
STYLE: Any = {"font.size": 9.5, "svg.fonttype": "none", "svg.hashsalt": "csaem", "savefig.dpi": 170}

Painter = Callable[[Axes], None]


class Picture(NamedTuple):
    image: str
    caption: str


class Section(NamedTuple):
    title: str
    pictures: list[Picture]
    rows: Sequence[Sequence[str]] = ()


def write_report(fit: Estimates, path: FilePath) -> None:
    with (
        replacing(path) as file,
        matplotlib.style.context(["default", STYLE]),
        np.errstate(all="ignore"),
    ):
        file.write(_Report(fit).html().encode("utf-8", "replace"))


def _picture(painters: Sequence[Painter], columns: int, height: float, caption: str) -> Picture:
    """A grid of plots. Text stays text, so that the browser can find fonts for any script."""
    across, down = min(columns, len(painters)), -(-len(painters) // columns)
    figure = Figure((WIDTH * across / columns, height * down), layout="constrained")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for k, paint in enumerate(painters, 1):
            paint(figure.add_subplot(down, across, k))
        figure.savefig(content := io.BytesIO(), format="svg", metadata={"Date": None})
    return Picture(base64.b64encode(content.getvalue()).decode(), caption)


class _Report:
    def __init__(self, fit: Estimates) -> None:
        self.fit, self.time = fit, fit.data.time_column
        self.problem = problem_of(fit)
        self.check = described(self.problem)
        counts = self.problem.n_measurements
        order = (
            Seed(fit.seed).generator("report").permutation(np.flatnonzero(counts))[:MOST_SUBJECTS]
        )
        self.shown = np.sort(order[np.cumsum(counts[order]) - counts[order] < MOST_MEASUREMENTS])
        self.scene = Scene(fit, subjects=fit.data.subjects[self.shown])
        self.seen = observations(self.scene.problem.binding)
        self.families = {
            x.name: x.family for x in self.scene.outputs if (self.seen["output"] == x.name).any()
        }
        self.measured = [name for name, family in self.families.items() if not family.most_events]
        self.outputs = [name for name, family in self.families.items() if family.draw]
        self.scored = [name for name, family in self.families.items() if family.log_tails]
        table = prediction.predictions(self.scene, 0.9, 200, False).dropna(subset="observed")
        self.table = table.reset_index(drop=True).assign(
            residual=one_step_residuals(self.scene)["residual"] if self.scored else np.nan,
            npde=checks.npde(self.scene, 1000)["npde"] if self.outputs else np.nan,
        )

    def html(self) -> str:
        fit = self.fit
        parts: list[Callable[[], Section | None]] = [self.data] if self.measured else []
        parts += [self.paths, self.predictions] if self.outputs else []
        parts += [self.residuals] if self.scored else []
        parts += [self.vpc, self.events, self.levels]
        sections = [part() for part in [*parts, self.effects, self.likelihood, self.convergence]]
        tables = {"estimates": fit.table.rename_axis("parameter"), "individuals": fit.individuals}
        scope = f"The plots and predictions are of {len(self.shown):,} subjects, drawn at random."
        source = os.path.basename(fit.data.source).replace("The table", "a table")
        return render(
            "report.html",
            fit,
            title=f"Fit of {source}",
            scope=scope * (len(self.shown) < fit.n_subjects),
            sections=[section for section in sections if section],
            check=str(self.check),
            downloads={
                name: base64.b64encode(csv_text(table).encode("utf-8-sig", "replace")).decode()
                for name, table in (tables | {"predictions": self.table}).items()
            },
            version=__version__,
        )

    def _of(self, table: pd.DataFrame, output: str) -> pd.DataFrame:
        return table[table["output"] == output]

    def _censoring(self) -> str:
        return " Orange triangles are censored values, at their limits." * ("censored" in self.seen)

    def data(self) -> Section:
        painters = [
            partial(painting.series, table=self._of(self.seen, name), time=self.time, output=name)
            for name in self.measured
        ]
        caption = f"A line joins a subject's measurements.{self._censoring()}"
        return Section("Data", [_picture(painters, 2, 3.4, caption)])

    def paths(self) -> Section:
        spread = np.unique(np.linspace(0, len(self.shown) - 1, MOST_PATHS).round().astype(int))
        curves = prediction.curves(self.fit, list(self.scene.data.subjects[spread]), 0.9)
        pictures = []
        for name in self.outputs:
            seen = self._of(self.seen, name)
            is_log = painting.wants_log(seen["observed"])
            paint = partial(painting.path, time=self.time, output=name, is_log=is_log)
            painters = [
                partial(paint, curve=curve, seen=seen[seen["subject"] == subject])
                for subject, curve in self._of(curves, name).groupby("subject", sort=False)
            ]
            caption = (
                f"{name} in {len(spread)} of {self.fit.n_subjects:,} subjects. Blue is the "
                "subject's own prediction, with its 90% band; the dashed line is the population's."
            )
            height = 2.2 if len(painters) > 2 else 3.4
            pictures.append(_picture(painters, min(len(painters), 4), height, caption))
        return Section("Individual paths", pictures)

    def predictions(self) -> Section:
        painters = [
            partial(
                painting.agreement, table=self._of(self.table, name), prediction=kind, output=name
            )
            for name in self.outputs
            for kind in ("population", "individual")
        ]
        caption = (
            "The individual predictions have seen the measurements, so they flatter the model."
        )
        return Section(
            "Observed and predicted", [_picture(painters, 2, 3.4, caption + self._censoring())]
        )

    def residuals(self) -> Section:
        pictures, rows = [], [["output", "kind", "mean", "SD", "lag-1 correlation"]]
        for name in self.scored:
            table, painters = self._of(self.table, name), list[Painter]()
            for kind in ["residual", "npde"][: 1 + (name in self.outputs)]:
                scores = table[kind].to_numpy()
                scatter = partial(
                    painting.scatter_of, scores=scores, kind=kind, censored=table.get("censored", 0)
                )
                painters += [
                    partial(scatter, x=table["time"].to_numpy(), x_name=self.time),
                    partial(
                        scatter, x=table["population"].to_numpy(), x_name="population prediction"
                    ),
                    partial(painting.normality, scores=scores, kind=kind),
                    partial(painting.autocorrelation, table=table, kind=kind),
                ]
                pairs = table[kind] * table.groupby("subject")[kind].shift()
                figures = (
                    table[kind].mean(),
                    table[kind].std(),
                    pairs.mean() / (table[kind] ** 2).mean(),
                )
                rows.append([name, kind, *(f"{x:z.2f}".replace("nan", "") for x in figures)])
            caption = (
                f"{name}: residuals one step ahead, and below them NPDE. If the model is right, "
                "both are standard normal, with no trend (orange). Autocorrelation beyond the grey "
                "band suggests system noise."
            )
            if name not in self.outputs:  # an event's residual always follows its time
                painters = painters[2:]
                caption = (
                    f"{name}: residuals of the time since the last row. If the model is right, "
                    "they are standard normal and independent."
                )
            pictures.append(_picture(painters, 4, 2.4, caption))
        return Section("Residuals", pictures, rows)

    def vpc(self) -> Section | None:
        """With doses, subjects differ by design, so the check is also shown corrected for that."""
        records = self.scene.problem.binding.records
        if not (outputs := [name for name in self.outputs if not self.families[name].n_levels]):
            return None
        kinds = [("time", False)]
        if records.is_dose.any() and (self.table["population"] >= 0).all():
            is_repeated = self.scene.timeline.doses_before().max() > 1
            kinds.append(("tad" if is_repeated else "time", True))
        tables = [
            checks.predictive_check(self.scene, x, None, corrected, None, 0.9, 500)
            for x, corrected in kinds
        ]
        painters = [
            partial(
                painting.predictive_check,
                table=self._of(table, name),
                x_name=checks.axis_name(self.fit, x),
                y_name=name + ", prediction-corrected" * corrected,
            )
            for name in outputs
            for table, (x, corrected) in zip(tables, kinds)
        ]
        caption = (
            "The data's 5th, 50th and 95th percentiles should lie mostly within the bands, which "
            "hold 95% of the same in 500 simulated studies."
        )
        if any(table["imputed"].any() for table in tables):
            caption += (
                " A hollow point lies among the censored values. Those are drawn from the model, "
                "so it is no evidence that the model fits."
            )
        return Section("Predictive check", [_picture(painters, 2, 3.6, caption)])

    def _numbered(self, is_wanted: Callable[[Family], object]) -> list[tuple[int, str]]:
        outputs = enumerate(self.scene.outputs)
        return [(k, x.name) for k, x in outputs if x.name in self.families and is_wanted(x.family)]

    def events(self) -> Section | None:
        if self.fit.model.equations.reset_by_events:  # which cannot be simulated
            return None
        paint = partial(painting.against_band, x_name="time at risk", is_stepped=True)
        painters = [
            partial(
                paint,
                table=outcomes.survival_check(self.scene, k, 200),
                y_name=f"share free of {name}",
            )
            for k, name in self._numbered(lambda family: family.most_events)
        ]
        caption = (
            "The Kaplan-Meier curve of the time to a first event (black) should lie mostly "
            "within the band, which holds 95% of the same in 200 simulated studies. An event "
            "that is known only to an interval counts at its middle."
        )
        return Section("Events", [_picture(painters, 2, 3.6, caption)]) if painters else None

    def levels(self) -> Section | None:
        pictures = []
        for k, name in self._numbered(lambda family: family.n_levels):
            painters = [
                partial(
                    painting.against_band,
                    table=rows,
                    x_name=self.time,
                    y_name=f"share with {name} = {level}",
                )
                for level, rows in outcomes.level_shares(self.scene, k, 500).groupby("level")
            ]
            caption = (
                f"The share of each level of {name} (black) should lie mostly within the band, "
                "which holds 95% of the same in 500 simulated studies."
            )
            pictures.append(_picture(painters, 3, 2.4, caption))
        return Section("Levels over time", pictures) if pictures else None

    def effects(self) -> Section | None:
        scores, shrunk = standardised(self.fit).iloc[self.shown], shrinkage(self.fit)
        if shrunk.empty:
            return None
        rows = [["effect", "shrinkage"]]
        rows += [
            [str(name), f"{x:.0%}" if x == x else "its SD is zero"] for name, x in shrunk.items()
        ]
        names = [name for name in scores if scores[name].notna().any()][:MOST_EFFECTS]
        covariates = self._covariates()
        painters = [
            partial(painting.effect_against, scores=scores[name], covariate=values)
            for name in names
            for values in covariates
        ]
        caption = (
            "What the model leaves unexplained of each effect, against each subject's first value "
            "of a column. A trend (orange) suggests a covariate; high shrinkage can hide or fake "
            "one."
        )
        columns = len(covariates) if len(covariates) > 2 else 4
        return Section(
            "Effects", [_picture(painters, columns, 2.1, caption)] if painters else [], rows
        )

    def _covariates(self) -> list["pd.Series[float]"]:
        """The model's own, and then other columns that describe whole subjects."""
        data, roles, found = self.scene.data, self.check.roles, []
        for role in "covariate", "not used":
            for column in (
                name for name in roles if roles[name] == role and data.columns.count(name) == 1
            ):
                values, codes = first_values(data, column), data.labels(column).codes
                pairs = np.unique((data.subject_of_row * len(codes) + codes)[codes >= 0])
                is_steady = len(pairs) == values.count()
                most = np.inf if values.dtype.kind == "f" else MOST_LEVELS
                if (is_steady or role == "covariate") and 1 < values.nunique() <= most:
                    found.append(values)
        return found[:MOST_COVARIATES]

    def likelihood(self) -> Section | None:
        """Over system and measurement noise, or else the most correlated pair."""
        fit, se = self.fit, self.fit.se
        caption = "A ridge shows how far the data trade system noise for measurement noise."
        if not (pairs := self._noise_pairs()):
            pairs = list(combinations((name for name in se if se[name] > 0), 2))
            caption = "These are the two estimates that are most strongly correlated."
        if not pairs:
            return None
        scale = pd.Series(se)
        strength = fit.covariance.div(scale, axis=0).div(scale, axis=1).abs().fillna(0)
        x, y = max(pairs, key=lambda pair: strength[pair[0]][pair[1]])
        is_costly = (
            self.problem.system.needs_particles or bool(fit.substeps) or len(fit.data.time) > 20_000
        )
        grid = likelihood_grid(fit, x, y, points=7 if is_costly else 11)
        estimate = fit.estimates[x], fit.estimates[y]
        paint = partial(painting.contours, grid=grid, top=fit.loglik, estimate=estimate)
        caption += " Other parameters are held at their estimates. The orange line is a fall of 3."
        return Section("Likelihood", [_picture([paint], 2, 3.8, caption)])

    def _noise_pairs(self) -> list[tuple[str, str]]:
        fit, equations = self.fit, self.fit.model.equations
        noise = [g for state in equations.states for g in state.noise.values()]
        errors = [x for output in equations.outputs for x in output.args[1:]]
        system, measurement = (
            [n for n in fit.estimated() if any(x.uses([equations.meaning(n)]) for x in roots)]
            for roots in (noise, errors)
        )
        is_scale = dict(zip(fit.estimates, self.problem.population.is_scale))
        return [(a, b) for a in system for b in measurement if a != b and is_scale[b]]

    def convergence(self) -> Section | None:
        painters = [
            partial(painting.course_of, trace=self.fit.trace, name=name)
            for name in self.fit.estimated()
        ]
        caption = "SAEM gets near; the shaded Newton steps then find the maximum."
        return Section("Convergence", [_picture(painters, 4, 1.7, caption)]) if painters else None
