"""Discrete effects. One input numbers the combinations of their levels, and the engine sums the
likelihood over it."""

import math
from dataclasses import dataclass

import numpy as np

from ..runtime.arrays import Floats
from .families.family import Family
from .families.measurements import MEASUREMENTS
from .language.statements import Statement
from .language.tokens import fault
from .symbolic.expressions import Expr, evaluate

MOST_COMBINATIONS = 64


@dataclass(frozen=True)
class Group:
    name: str
    family: Family
    args: list[Expr]
    levels: range
    stride: int  # the combinations of the discrete effects before it
    line: int

    @property
    def value(self) -> Expr:
        """Its digit in the combination's number."""
        number, count = self.args[0].graph.input("combination") + 0.5, len(self.levels)
        digit = (number / self.stride).then("floor")
        return digit - (number / (self.stride * count)).then("floor") * count + self.levels.start

    def in_each(self, count: int) -> Floats:
        """Its level in each of so many combinations."""
        numbers = {self.args[0].graph.input("combination"): np.arange(count, dtype=float)}
        return np.asarray(evaluate(self.value, numbers), np.float64)

    @property
    def log_chance(self) -> Expr:
        args = self.family.in_range(self.args, [])
        return self.family.log_density(self.value - self.levels.start, *args)


def n_combinations(groups: list[Group]) -> int:
    return math.prod(len(group.levels) for group in groups)


def group_of(s: Statement, args: list[Expr], earlier: list[Group]) -> Group:
    family, stride = MEASUREMENTS[s.form].of_size(len(args), s.first), n_combinations(earlier)
    levels = range(s.first, s.first + (family.n_levels or 2))
    if stride * len(levels) > MOST_COMBINATIONS:
        cause = f"the discrete effects may have at most {MOST_COMBINATIONS} combinations of levels."
        raise fault(s.line, cause)
    return Group(s.name, family, args, levels, stride, s.line)
