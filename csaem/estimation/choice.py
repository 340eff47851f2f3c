"""Which estimator suits a model."""

from ..model.structure import System
from ..model.symbolic.program import Motion
from .estimator import Estimator
from .saem_da import SaemDa
from .saem_mcmc import SaemMcmc
from .saem_pmcmc import SaemPmcmc

ESTIMATORS = {kind.__name__: kind for kind in (SaemMcmc, SaemPmcmc, SaemDa)}


def estimator_for(system: System) -> type[Estimator]:
    by_particles = SaemPmcmc if system.motion is Motion.LINEAR else SaemDa
    return by_particles if system.needs_particles else SaemMcmc
