"""How the exact likelihood is to be computed near one value of the parameters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from ..engine.problem import Problem
from ..engine.structs import Mixtures
from ..runtime.arrays import Floats, Indices, Mask
from .filters import Filters


class Errors(NamedTuple):
    """Those of some subjects' values[replicates][subjects][points], whose squares add up to the
    variances. `is_signed` says that they are differences between two Gauss-Hermite rules."""

    subjects: Indices
    values: Floats
    is_signed: bool


class Integral(NamedTuple):
    """What one use of a plan measured. All but `totals` are at the first point."""

    totals: Floats  # at each point
    by_subject: Floats
    moments: Floats  # of the main component's standardised nodes: the mean, then the second ones
    efficiency: Floats  # each effective sample size, over that for a normal posterior
    levels: Indices  # that were used
    n_groups: int  # of the points, each of which ran the filter
    errors: tuple[Errors, ...]  # until they are reduced to the next two
    variances: Sequence[Floats] = ()  # for each order, of its entries over their tolerances
    shares: Floats = np.empty((3, 0))  # [orders][subjects]: each one's share of those variances
    pooled: Floats | float = 0.0  # each subject's nodes in earlier uses, whose values count too

    @property
    def error_ratios(self) -> tuple[float, float, float]:
        """Each order's worst error over its tolerance."""
        value, score, information = (float(np.sqrt(x.max(initial=0))) for x in self.variances)
        return value, score, information


class Steps(Enum):
    """What is known of the sub-steps, or of the ODE solver's tolerance."""

    UNCHECKED = auto()
    SUFFICIENT = auto()
    TOO_LONG = auto()


class StepCheck(NamedTuple):
    """What the last refinement of the steps changed. `rise` is the change in the maximum's value,
    and `shift` is the log-likelihood that is lost because the maximum moved."""

    verdict: Steps = Steps.UNCHECKED
    rise: float = 0.0
    shift: float = 0.0
    error: float = 0.0  # that is thought to be left in the value
    n_refinements: int = 0
    rises: Floats | float = 0.0  # for each subject, from the present steps to ones with no error

    def sufficient(self, rise: float) -> "StepCheck":
        """Records that finer steps changed the value by only `rise`, which is negligible."""
        return self._replace(
            verdict=Steps.SUFFICIENT, rise=rise, shift=0, error=abs(rise), rises=0.0
        )


@dataclass(frozen=True)
class Plan:
    problem: Problem  # with its sub-steps and tolerance
    u: Floats
    mixtures: Mixtures  # each subject's proposal
    moment_maps: Floats  # [subjects][d][d + 1]: affine maps that match the posterior's moments
    levels: Indices  # [orders][subjects] in the sequence of rules; -1 without measurements
    metric: Floats  # for finite differences
    is_explored: Mask  # subjects whose tails have been followed
    filters: Filters | None = None
    tuned_at: Floats | None = None  # where the filters were tuned, or the modes last found
    concluded: "Plan | None" = None  # the plan that gave a precise value when steps were checked
    audited_at: Floats | None = None
    n_audits: int = 0
    steps: StepCheck = field(default_factory=StepCheck)
    unreached: float = 0.0  # mass that is known to lie beyond the mixtures
    draw: int = 0  # names the random streams
    work: float = 0.0  # of particles, so far
    integral: Integral | None = None  # the latest

    @property
    def is_matched(self) -> Mask:
        """Marks the subjects whose moments have been matched."""
        return np.asarray((self.moment_maps[..., -1] != 0).any(axis=1))

    @property
    def by_subject(self) -> Floats:
        """The latest values, extrapolated to steps with no error where that has been measured."""
        assert self.integral
        return self.integral.by_subject + self.steps.rises

    def with_finer_steps(self, problem: Problem) -> "Plan":
        """What was found about the earlier steps no longer holds."""
        if problem is self.problem:
            return self
        steps = self.steps._replace(verdict=Steps.UNCHECKED, rises=0.0)
        return replace(self, problem=problem, steps=steps, concluded=None)

    def whole_error(self, error: float) -> float:
        """Adds the errors from the steps and from the unreached mass to the rules' own `error`."""
        return math.hypot(error, self.steps.error, self.unreached)

    def has_rules_of(self, other: "Plan") -> bool:
        """Whether it was made from the other without changing what it computes."""
        parts = ("mixtures", "levels", "filters")
        return all(getattr(self, part) is getattr(other, part) for part in parts)
