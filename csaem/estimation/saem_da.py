"""SAEM with data augmentation: the path is imputed in sub-steps between the measurements."""

from dataclasses import dataclass
from typing import Self

from ..data.binding.roles import Binding
from ..engine.substeps import MOST_SUBSTEPS
from ..model.parameters import Values
from ..model.structure import System
from ..runtime.options import one_of, whole_number
from .approach import Approach, Start, adaptive, as_published, by_particles
from .estimator import Estimator
from .statistics import VARIANTS, Variant
from .sweeps import GibbsSweeps

PUBLISHED_SUBSTEPS = 3


@dataclass(frozen=True, kw_only=True)
class SaemDa(Estimator):
    """The estimator for any SDE. It imputes even where the exact transition is known.

    substeps: in each interval. By default the fit chooses them; either way it checks them.
    variant: one of the thesis's four, for one linear state, run as `recipe` says. They take Euler
        steps and are biased, so they have no finish and never claim to have converged.
    """

    substeps: int | None = None
    variant: Variant | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.substeps is not None:
            whole_number(self.substeps, "substeps", least=1, most=MOST_SUBSTEPS)
        if self.variant is not None:
            one_of(self.variant, "variant", VARIANTS)
            object.__setattr__(self, "finish", False)

    @classmethod
    def published(cls, variant: Variant = "da1", substeps: int = PUBLISHED_SUBSTEPS) -> Self:
        """The thesis's settings: 100 iterations of 100 Gibbs sweeps, on 3 sub-steps."""
        return cls(variant=variant, substeps=substeps)

    @property
    def _fixed_substeps(self) -> int | None:
        return self.substeps

    def _system(self, binding: Binding, fixed: Values | None) -> System:
        return binding.system(fixed, impute=not self.variant)

    def _is_led(self, system: System) -> bool:
        return system.needs_particles and not self.variant

    def _approach(self, start: Start) -> Approach:
        if self.variant:
            substeps = self.substeps or PUBLISHED_SUBSTEPS
            return as_published(start, GibbsSweeps, self.recipe, self.variant, substeps)
        approach = by_particles if start.problem.system.needs_particles else adaptive
        return approach(start, None, self.max_iterations)
