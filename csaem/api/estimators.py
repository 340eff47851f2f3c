"""The estimators that users ask for by name, each with a `fit` method."""

from ..data.binding.roles import Binding, DataSource
from ..estimation import laplace, quadrature, saem_da, saem_mcmc, saem_pmcmc
from ..estimation.estimator import Estimator
from ..model.model import Model
from ..model.parameters import Values
from ..runtime.files import FilePath
from .fit import Fit


class _Fitting(Estimator):
    def fit(
        self,
        model: Model,
        data: DataSource,
        *,
        seed: int | None = None,
        start: Values | None = None,
        fixed: Values | None = None,
        starts: int | None = None,
        threads: int | None = None,
        progress: bool | None = None,
        checkpoint: FilePath | None = None,
    ) -> Fit:
        """Finds the maximum-likelihood estimates. See `csaem.fit` for the arguments."""
        return Fit.of(
            self.estimate(
                Binding(model, data), seed, start, fixed, starts, threads, progress, checkpoint
            )
        )


class SaemMcmc(saem_mcmc.SaemMcmc, _Fitting):
    __doc__ = saem_mcmc.SaemMcmc.__doc__


class SaemPmcmc(saem_pmcmc.SaemPmcmc, _Fitting):
    __doc__ = saem_pmcmc.SaemPmcmc.__doc__


class SaemDa(saem_da.SaemDa, _Fitting):
    __doc__ = saem_da.SaemDa.__doc__


class Quadrature(quadrature.Quadrature, _Fitting):
    __doc__ = quadrature.Quadrature.__doc__


class Laplace(laplace.Laplace, _Fitting):
    __doc__ = laplace.Laplace.__doc__
