"""Which estimator suits a model."""

from ..model.structure import System
from ..model.symbolic.program import Motion
from .estimator import Estimator
from .laplace import Laplace
from .quadrature import Quadrature, QuadratureOrParticles
from .saem import Saem
from .saem_da import SaemDa
from .saem_mcmc import SaemMcmc
from .saem_pmcmc import SaemPmcmc

ESTIMATORS: dict[str, type[Estimator]] = {
    kind.__name__: kind for kind in (SaemMcmc, SaemPmcmc, SaemDa, Quadrature, Laplace)
}


def estimator_for(system: System) -> type[Saem | Quadrature]:
    if system.step_density:
        return QuadratureOrParticles
    by_particles = SaemPmcmc if system.motion is Motion.LINEAR else SaemDa
    return by_particles if system.needs_particles else SaemMcmc
