"""SAEM with particle marginal Metropolis-Hastings on each subject's effects."""

from dataclasses import dataclass
from functools import partial
from typing import Literal, Self

from ..model.structure import System
from ..runtime.options import one_of, whole_number
from .approach import Approach, Start, as_published, by_particles
from .estimator import Estimator
from .sweeps import PmmhSweeps

PUBLISHED_PARTICLES = 50
MOST_PARTICLES = 1_000_000


@dataclass(frozen=True, kw_only=True)
class SaemPmcmc(Estimator):
    """The estimator for any model that a particle filter can run.

    particles: for each subject. By default they follow the measured variance.
    sweep: "guided" tunes itself. "walk" is the thesis's fixed random walk with a drawn path, for
        one linear state, run as `recipe` says.
    """

    particles: int | None = None
    sweep: Literal["guided", "walk"] = "guided"

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of(self.sweep, "sweep", ["guided", "walk"])
        if self.particles is not None:
            whole_number(self.particles, "particles", least=1, most=MOST_PARTICLES)

    @classmethod
    def published(cls) -> Self:
        """The thesis's SAEM-PMCMC: 100 iterations of 100 steps, 50 particles, and no finish."""
        return cls(sweep="walk", particles=PUBLISHED_PARTICLES, finish=False)

    @property
    def _fixed_particles(self) -> int | None:
        return self.particles

    def _is_led(self, system: System) -> bool:
        return self.sweep == "guided"

    def _approach(self, start: Start) -> Approach:
        if self.sweep == "walk":
            sweeps = partial(PmmhSweeps, particles=self.particles or PUBLISHED_PARTICLES)
            return as_published(start, sweeps, self.recipe)
        return by_particles(start, self.particles, self.max_iterations)
