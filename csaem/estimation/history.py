"""A line of a fit's trace."""

from typing import NamedTuple

from ..runtime.arrays import Floats


class Step(NamedTuple):
    phase: str
    loglik: float  # NaN where it is not computed
    theta: Floats
