"""`csaem.fit`: a fit with nothing to choose or tune."""

from ..data.binding.roles import Binding, DataSource
from ..estimation.choice import estimator_for
from ..estimation.saem import Saem
from ..model.model import Model
from ..model.parameters import Values
from ..runtime.files import FilePath
from .fit import Fit


def fit(
    model: Model,
    data: DataSource,
    *,
    seed: int | None = None,
    start: Values | None = None,
    fixed: Values | None = None,
    starts: int | None = None,
    precision: float = Saem.precision,
    max_iterations: int = Saem.max_iterations,
    threads: int | None = None,
    progress: bool | None = None,
    checkpoint: FilePath | None = None,
) -> Fit:
    """Finds the maximum-likelihood estimates of a model's parameters.

    data: what `read_data` returns, or anything that it takes.
    seed: makes the fit repeatable. Without one, a seed is drawn and kept in `Fit.seed`.
    start: starting values, by name, to use instead of the declared ones.
    fixed: values at which to hold parameters. A variance may be held at 0.
    starts: by default, scattered starts are tried beside the given one, and another's result is
        taken if it is higher by more than 5. With a number, the highest of so many is returned, and
        `Fit.maxima` lists them all. With 1, others are tried only if that one strays.
    precision: divides the Monte Carlo and integration errors that are aimed at. With particles, 2
        takes about four times as long, and 0.5 a third.
    max_iterations: limits SAEM's burn-in, and again the steps on each likelihood.
    threads: by default one for each core, within a container's quota. The result does not
        depend on it.
    progress: by default a bar appears after a second, in a terminal or a notebook.
    checkpoint: a file from which the same call resumes, to the same result, if this one is killed.
    """
    binding = Binding(model, data)
    estimator = estimator_for(binding.system(fixed))(
        max_iterations=max_iterations, precision=precision
    )
    return Fit.of(
        estimator.estimate(binding, seed, start, fixed, starts, threads, progress, checkpoint)
    )
