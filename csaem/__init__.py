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
    from .api.estimators import Laplace as Laplace
    from .api.estimators import Quadrature as Quadrature
    from .api.estimators import SaemDa as SaemDa
    from .api.estimators import SaemMcmc as SaemMcmc
    from .api.estimators import SaemPmcmc as SaemPmcmc
    from .api.fit import Fit as Fit
    from .api.fitting import fit as fit
    from .api.loading import load as load
    from .api.sampling import sample as sample
    from .bayes.combining import combine as combine
    from .bayes.posterior import Posterior as Posterior
    from .data.table import Data as Data
    from .data.table import read_data as read_data
    from .diagnostics.checking import Check as Check
    from .diagnostics.checking import check as check
    from .engine.simulation import simulate as simulate
    from .estimation.loglik import Loglik as Loglik
    from .estimation.loglik import loglik as loglik
    from .inference.comparison import Comparison as Comparison
    from .inference.comparison import compare as compare
    from .inference.derived import Derived as Derived
    from .inference.profiles import Profile as Profile
    from .inference.replicates import Replicates as Replicates
    from .inference.replicates import study as study
    from .model.model import Model as Model
    from .runtime.errors import DataError as DataError
    from .runtime.errors import ModelError as ModelError
    from .samplers.filtering import Filtered as Filtered
    from .samplers.filtering import ParticleFilter as ParticleFilter
    from .samplers.filtering import particle_filter as particle_filter
    from .storage.tables import write_table as write_table
    from .thesis.recipe import Recipe as Recipe

__version__ = "0.1.0"

_HOMES = {
    "Check": "diagnostics.checking",
    "Comparison": "inference.comparison",
    "Data": "data.table",
    "DataError": "runtime.errors",
    "Derived": "inference.derived",
    "Filtered": "samplers.filtering",
    "Fit": "api.fit",
    "Laplace": "api.estimators",
    "Quadrature": "api.estimators",
    "Loglik": "estimation.loglik",
    "Model": "model.model",
    "ModelError": "runtime.errors",
    "ParticleFilter": "samplers.filtering",
    "Posterior": "bayes.posterior",
    "Profile": "inference.profiles",
    "Recipe": "thesis.recipe",
    "Replicates": "inference.replicates",
    "SaemDa": "api.estimators",
    "SaemMcmc": "api.estimators",
    "SaemPmcmc": "api.estimators",
    "check": "diagnostics.checking",
    "combine": "bayes.combining",
    "compare": "inference.comparison",
    "fit": "api.fitting",
    "load": "api.loading",
    "loglik": "estimation.loglik",
    "particle_filter": "samplers.filtering",
    "read_data": "data.table",
    "sample": "api.sampling",
    "simulate": "engine.simulation",
    "study": "inference.replicates",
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
