"""Prior distributions of parameters. Densities lack their constants, so cutting one to a
parameter's range changes nothing else."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple


class Law(NamedTuple):
    arguments: str
    condition: str
    is_proper: Callable[..., bool]
    log_density: Callable[..., float]  # raises ValueError, through a log, outside the support


def _within(x: float, lower: float, upper: float) -> float:
    return 0.0 if lower <= x <= upper else -math.inf


def _positive(*args: float) -> bool:
    return min(args) > 0


LAWS = {
    "Normal": Law(
        "mean, sd", "sd > 0", lambda m, s: s > 0, lambda x, m, s: -(((x - m) / s) ** 2) / 2
    ),
    "LogNormal": Law(
        "mean, sd",
        "sd > 0",
        lambda m, s: s > 0,
        lambda x, m, s: -(((math.log(x) - m) / s) ** 2) / 2 - math.log(x),
    ),
    "HalfNormal": Law(
        "sd", "sd > 0", _positive, lambda x, s: _within(x, 0, math.inf) - (x / s) ** 2 / 2
    ),
    "Uniform": Law("lower, upper", "lower < upper", lambda a, b: a < b, _within),
    "Beta": Law(
        "a, b",
        "both positive",
        _positive,
        lambda x, a, b: (a - 1) * math.log(x) + (b - 1) * math.log(1 - x),
    ),
    "Gamma": Law(
        "shape, rate", "both positive", _positive, lambda x, a, b: (a - 1) * math.log(x) - b * x
    ),
    "InverseGamma": Law(
        "shape, scale", "both positive", _positive, lambda x, a, b: -(a + 1) * math.log(x) - b / x
    ),
}


@dataclass(frozen=True)
class Prior:
    """The parameter, raised to `power`, follows the law."""

    law: Law
    arguments: tuple[float, ...]
    power: float

    def log_density(self, value: float) -> float:
        """Of the parameter itself, so with the power's Jacobian."""
        try:
            jacobian = (self.power - 1) * math.log(value) if self.power != 1 else 0
            return self.law.log_density(value**self.power, *self.arguments) + jacobian
        except (ValueError, OverflowError):
            return -math.inf
