"""All that an optimiser knows of a likelihood.

A likelihood has no state. What it learns, such as where each subject's effects lie and how many
nodes they need, goes into an immutable plan, which each estimate passes to the next.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from ..runtime.arrays import Floats, Mask

P = TypeVar("P")


class Order(IntEnum):
    """The highest derivative that is wanted."""

    VALUE = 0
    SCORE = 1
    INFORMATION = 2


class Domain(NamedTuple):
    """Unconstrained coordinates. A bounded one is a log or a logit, with its ends at infinity."""

    is_bounded: Mask
    is_rate: Mask  # going far towards an end may make the equations stiff
    size: Floats  # of an unbounded coordinate, taken from its start
    highest: Floats  # the highest value that is worth trying

    @property
    def saturates(self) -> Mask:
        """SDs, correlations and fractions, which matter less and less towards a boundary."""
        return self.is_bounded & ~self.is_rate

    def reach(self, u: Floats, information: Floats) -> Floats:
        """How far each coordinate can sensibly move in one step. Leading axes are allowed."""
        curvature = np.abs(information.diagonal(axis1=-2, axis2=-1))
        width = np.where(curvature > 0, np.minimum(curvature**-0.5, 1e12 * self.size), self.size)
        unbounded = np.maximum(np.maximum(np.abs(u), width), np.minimum(30 * width, self.size))
        return np.where(self.is_bounded, 1.0, unbounded)


@dataclass(frozen=True)
class Estimate(Generic[P]):
    """A likelihood's value at `u`, with its derivatives and their errors.

    The value is -inf where the data are impossible, or the derivatives cannot be taken. Derivatives
    are 0 in the coordinates that were not asked for.
    """

    u: Floats
    plan: P  # suited to `u`
    value: float
    score: Floats
    # Minus the Hessian. Below that order it is an approximation, if one comes at no cost.
    information: Floats | None = None
    error: float = 0.0  # of the value
    jitter: float = 0.0  # the part of that error which may differ between nearby points
    score_covariance: Floats | None = None  # of its error
    step_covariance: Floats | float = 0.0  # the part of that which finer rules cannot lessen
    error_ratios: tuple[float, float, float] = (0, 0, 0)  # each order's error over its tolerance
    precision: float = 1.0  # by which those tolerances were divided
    is_stochastic: bool = False
    repeated_share: float = 0.0  # of the information's squared error; new draws do not change it
    is_exhausted: bool = False  # its budget of work is used up, or more would not make it accurate
    resolution: float = 0.0  # a difference that errors of another kind may hide
    spare: float = 0.0  # so many times this estimate's work would still cost next to nothing
    is_information_cheap: bool = False  # whether an imprecise one costs no more than a score


class Likelihood(Protocol[P]):
    def evaluate(self, u: Floats, plan: P, order: Order, among: Mask) -> Estimate[P]:
        """Returns the estimate at `u`, with derivatives up to `order` in the coordinates
        `among`."""

    def refine(self, estimate: Estimate[P], order: Order, aim: float) -> P | None:
        """A plan that should bring that order's error ratio down to `aim`, if there is a better
        one."""

    def audit(self, estimate: Estimate[P], among: Mask) -> Estimate[P] | None:
        """Looks for errors that the estimate cannot see in itself. Returns one whose plan mends or
        records them, or None if this one has been audited near here."""
