"""Fits stochastic differential equations to repeated measurements on many subjects.

Names are imported when first used, so that `csaem --help` does not wait for NumPy and pandas.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import circular as circular
    from . import ou as ou
    from . import plots as plots
    from . import samplers as samplers
    from .bayes.combining import combine as combine
    from .bayes.posterior import Posterior as Posterior
    from .checking import Check as Check
    from .checking import check as check
    from .conclusions.comparison import Comparison as Comparison
    from .conclusions.comparison import compare as compare
    from .conclusions.derived import Derived as Derived
    from .conclusions.profiles import Profile as Profile
    from .conclusions.replicates import Replicates as Replicates
    from .conclusions.replicates import study as study
    from .data.table import Data as Data
    from .data.table import read_data as read_data
    from .errors import DataError as DataError
    from .errors import ModelError as ModelError
    from .estimators.approach import Recipe as Recipe
    from .estimators.saem_da import SaemDa as SaemDa
    from .estimators.saem_mcmc import SaemMcmc as SaemMcmc
    from .estimators.saem_pmcmc import SaemPmcmc as SaemPmcmc
    from .filtering import Filtered as Filtered
    from .filtering import ParticleFilter as ParticleFilter
    from .filtering import particle_filter as particle_filter
    from .fitting import fit as fit
    from .likelihood import Loglik as Loglik
    from .likelihood import loglik as loglik
    from .loading import load as load
    from .model.model import Model as Model
    from .results.fit import Fit as Fit
    from .sampling import sample as sample
    from .simulation import simulate as simulate
    from .storage.tables import write_table as write_table

__version__ = "0.1.0"

_HOMES = {
    "Check": "checking",
    "Comparison": "conclusions.comparison",
    "Data": "data.table",
    "DataError": "errors",
    "Derived": "conclusions.derived",
    "Filtered": "filtering",
    "Fit": "results.fit",
    "Loglik": "likelihood",
    "Model": "model.model",
    "ModelError": "errors",
    "ParticleFilter": "filtering",
    "Posterior": "bayes.posterior",
    "Profile": "conclusions.profiles",
    "Recipe": "estimators.approach",
    "Replicates": "conclusions.replicates",
    "SaemDa": "estimators.saem_da",
    "SaemMcmc": "estimators.saem_mcmc",
    "SaemPmcmc": "estimators.saem_pmcmc",
    "check": "checking",
    "combine": "bayes.combining",
    "compare": "conclusions.comparison",
    "fit": "fitting",
    "load": "loading",
    "loglik": "likelihood",
    "particle_filter": "filtering",
    "read_data": "data.table",
    "sample": "sampling",
    "simulate": "simulation",
    "study": "conclusions.replicates",
    "write_table": "storage.tables",
}
_MODULES = ["circular", "ou", "plots", "samplers"]
__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> object:
    if name in _MODULES:
        return import_module(f".{name}", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module 'csaem' has no attribute '{name}'")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return sorted(__all__)
