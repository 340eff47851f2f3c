"""The result of a fit, and what can be asked of it.

Each method imports the module that does the work only when it is called, so that a fit does not
wait for Matplotlib or SciPy.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..estimation.estimates import Estimates
from ..estimation.summary import summary
from ..runtime.files import FilePath

if TYPE_CHECKING:
    from ..data.binding.roles import DataSource
    from ..diagnostics.scene import Scene
    from ..dosing.choice import DoseChoice, Statistic
    from ..inference.derived import Derived
    from ..inference.profiles import Profile
    from ..inference.replicates import Replicates, Resampling
    from ..runtime.executors import Pool

T = TypeVar("T")
Subjects = Iterable[Any] | None


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Estimates):
    """Maximum-likelihood estimates and the evidence for them. Printing it gives the summary.

    Parameters are on their declared scales. One that is fixed, unused, on a boundary or inseparable
    has a standard error of NaN, and so have all in a fit that has not reached a maximum.

    Where a method takes a `seed`, the default is the fit's own, so the same call gives the same
    result. `subjects` picks some by name.
    """

    @classmethod
    def of(cls, record: Estimates) -> Self:
        values = {field.name: getattr(record, field.name) for field in fields(record)}
        values["others"] = [cls.of(other) for other in record.others]
        return cls(**values)

    def __repr__(self) -> str:
        return summary(self)

    def _on(
        self, work: Callable[["Scene"], T], data: "DataSource | None" = None, **options: Any
    ) -> T:
        from ..diagnostics.scene import Scene

        with np.errstate(all="ignore"):
            return work(Scene(self, data, **options))

    def predict(
        self,
        data: "DataSource | None" = None,
        *,
        times: ArrayLike | None = None,
        expressions: str | list[str] | None = None,
        subjects: Subjects = None,
        level: float = 0.9,
        uncertainty: bool = False,
        draws: int | None = None,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """Each output's predictions on its own rows, or at `times`, which may lie in the future.

        data: another table, with new subjects or regimens. A subject's predictions use whatever
            measurements it has there; with none, they describe the population.
        times: each comes after any dose at that time.
        expressions: what to predict in place of the outputs, in the model's names, such as "A/V".
        uncertainty: whether the bands allow for that of the estimates too.
        draws: by default 1,000, or down to 100 where a subject has over 4,000 rows.

        `population` is the prediction with no effects and no noise. `individual` is the median
        given all of the subject's measurements, between `lower` and `upper`. `measured_lower` and
        `measured_upper` bound a further measurement, with its error.
        """
        from ..diagnostics.prediction import expression_bands, predictions

        def work(scene: "Scene") -> pd.DataFrame:
            if expressions is None:
                return predictions(scene, level, draws, uncertainty)
            return expression_bands(scene, expressions, level, draws, uncertainty)

        return self._on(work, data, subjects=subjects, times=times, seed=seed)

    def states(
        self,
        data: "DataSource | None" = None,
        *,
        times: ArrayLike | None = None,
        subjects: Subjects = None,
        level: float = 0.9,
        uncertainty: bool = False,
        draws: int | None = None,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """The hidden states given all of a subject's measurements: `mean`, `sd`, `lower` and
        `upper`. The arguments are those of `predict`."""
        from ..diagnostics.prediction import hidden_states

        options = {"subjects": subjects, "times": times, "seed": seed}
        return self._on(
            lambda scene: hidden_states(scene, level, draws, uncertainty), data, **options
        )

    def simulate(
        self,
        data: "DataSource | None" = None,
        *,
        replicates: int = 1,
        uncertainty: bool = False,
        hidden: bool = False,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """New subjects on the fit's design or another, as `csaem.simulate` draws them, in
        replicates. With `uncertainty`, each replicate has its own draw of the parameters."""
        from ..diagnostics.simulation import simulations

        seed = self.seed if seed is None else seed
        return simulations(self, data, replicates, uncertainty, hidden, seed)

    def individuals_for(self, data: "DataSource", *, seed: int | None = None) -> pd.DataFrame:
        """The table `individuals` for new subjects, given their own measurements."""
        from ..diagnostics.effects import individuals_in

        return self._on(individuals_in, data, seed=seed)

    def exposure(
        self,
        data: "DataSource | None",
        expression: str,
        *,
        start: float = 0,
        end: float,
        uncertainty: bool = False,
        draws: int = 1000,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """The `auc`, `max`, `time_of_max`, `min` and `last` value of an expression between two
        times, in a row for each subject and draw.

        data: the doses and covariates, as from `csaem.regimen`; or None for the fit's own table.
            The draws use whatever measurements it has, and include system noise.
        expression: in the model's names, such as "A/V".
        start, end: a dose at the start counts, and one at the end does not.
        uncertainty: whether the draws allow for that of the estimates too.
        """
        from ..dosing.exposure import exposure

        return exposure(self, data, expression, (start, end), draws, uncertainty, seed)

    def best_dose(
        self,
        data: "DataSource",
        expression: str,
        *,
        between: tuple[float, float],
        at: float | tuple[float, float],
        amounts: Iterable[float],
        since: float = 0,
        statistic: "Statistic" = "last",
        uncertainty: bool = False,
        draws: int = 2000,
        seed: int | None = None,
    ) -> "DoseChoice":
        """The amount that is likeliest to put an expression `between` two limits `at` a time.

        data: a patient's measurements so far, and its doses, past and planned. With several
            subjects, the chances are averaged over them.
        at: the value is taken just before any dose at this time. With a pair of times, the target
            is on a `statistic` of `exposure` between them, such as "auc".
        amounts: each is put in place of every dose from the time `since` on.
        """
        from ..dosing.choice import Target, best_dose

        target = Target(expression, between, at, statistic)
        return best_dose(self, data, target, amounts, since, draws, uncertainty, seed)

    def residuals(self, *, subjects: Subjects = None, seed: int | None = None) -> pd.DataFrame:
        """One step ahead: independent and standard normal if the model is right."""
        from ..diagnostics.residuals import one_step_residuals

        return self._on(one_step_residuals, subjects=subjects, seed=seed)

    def npde(
        self, *, replicates: int | None = None, subjects: Subjects = None, seed: int | None = None
    ) -> pd.DataFrame:
        """Normalised prediction distribution errors, from so many simulations of each subject:
        by default 1,000, or down to 300 for a very long series."""
        from ..diagnostics.npde import npde

        return self._on(lambda scene: npde(scene, replicates), subjects=subjects, seed=seed)

    def vpc(
        self,
        *,
        x: str = "time",
        by: str | None = None,
        corrected: bool = False,
        bins: int | ArrayLike | None = None,
        level: float = 0.9,
        replicates: int | None = None,
        subjects: Subjects = None,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """The visual predictive check: three percentiles of the data in each bin, beside the median
        and the 95% range of the same in simulated studies.

        x: what to bin by: "time", "tad", "population" or a column.
        by: a column whose values are checked apart.
        corrected: scales each value to its bin's median population prediction.
        bins: how many to aim for, or their edges.
        level: the share of the data between the outer percentiles.
        replicates: by default 500, or down to 100 for a very long series.
        """
        from ..diagnostics.vpc import Layout, predictive_checks

        layouts = [Layout(x, corrected, by, bins)]
        return self._on(
            lambda scene: predictive_checks(scene, layouts, level, replicates)[0],
            subjects=subjects,
            seed=seed,
        )

    def shrinkage(self) -> "pd.Series[float]":
        """For each effect, how far its estimates' spread falls short of its SD: from 0 to 1."""
        from ..diagnostics.effects import shrinkage

        return shrinkage(self)

    def likelihood_grid(self, x: str, y: str, *, points: int = 13) -> pd.DataFrame:
        """The log-likelihood, roughly, with `x` across, `y` down, and the rest at their
        estimates."""
        from ..diagnostics.landscape import likelihood_grid

        with np.errstate(all="ignore"):
            return likelihood_grid(self, x, y, points)

    def derive(self, expression: str, *, level: float = 0.95) -> "Derived":
        """A function of the parameters, such as "log(2)*V_pop/CL_pop", with its standard error.

        With a parameter on a boundary, it has only an interval, from the profile likelihood. With
        inseparable ones, it has neither unless the data determine it. Both cases take refits.
        """
        from ..inference.derived import derive

        return derive(self, expression, level)

    def profile(
        self,
        names: str | Iterable[str] | None = None,
        *,
        level: float = 0.95,
        executor: "Pool" = None,
        checkpoint: FilePath | None = None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> "Profile":
        """Profile-likelihood intervals, by default for every parameter. See `csaem.study` for
        `executor` and `checkpoint`."""
        from ..inference.profiles import profile

        return profile(self, names, level, executor, checkpoint, threads, progress)

    def bootstrap(
        self,
        replicates: int = 200,
        *,
        kind: "Resampling" = "subjects",
        level: float = 0.95,
        seed: int | None = None,
        executor: "Pool" = None,
        checkpoint: FilePath | None = None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> "Replicates":
        """Refits resampled "subjects", or "parametric" simulations, for percentile intervals. See
        `csaem.study` for `executor` and `checkpoint`."""
        from ..inference.replicates import bootstrap

        return bootstrap(
            self, replicates, kind, level, seed, executor, checkpoint, threads, progress
        )

    def report(self, path: FilePath) -> None:
        """Writes the estimates and the diagnostic plots as one self-contained HTML file."""
        from ..diagnostics.report.sections import write_report

        write_report(self, path)

    def save(self, path: FilePath) -> None:
        """Writes the model, data, settings and results to one file, which `csaem.load` opens."""
        from ..estimation.saving import save

        save(self, path)

    def _repr_html_(self) -> str:
        from ..diagnostics.report.pages import summary_html

        return summary_html(self)
