"""The distributions of effects, starts and measurements. Each is a normal one in disguise."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..core.layout import Floats
from .expressions import Expr
from .functions import expit

# From the normal scale to the declared one.
EFFECTS: dict[str, Callable[[Expr], Expr]] = {
    "Normal": lambda x: x,
    "LogNormal": lambda x: x.then("exp"),
    "LogitNormal": expit,
}
STARTS = {name: EFFECTS[name] for name in ("Normal", "LogNormal")}


@dataclass(frozen=True)
class Family:
    """A measurement that is normal once `to_normal` is applied; `log_slope` is that map's."""

    name: str
    support: str
    to_normal: Callable[[Floats], Floats]
    from_normal: Callable[[Floats], Floats]
    log_slope: Callable[[Floats], Floats]


NORMAL = Family("Normal", "finite", np.asarray, np.asarray, np.zeros_like)
MEASUREMENTS = {
    "Normal": NORMAL,
    "LogNormal": Family("LogNormal", "positive", np.log, np.exp, lambda y: -np.log(y)),
}
UNSUPPORTED_MEASUREMENTS = ("StudentT", "Poisson", "NegativeBinomial", "Bernoulli", "Binomial")


def as_scale(sd: Expr, *, may_be_zero: bool) -> Expr:
    """The SD, or NaN where it is not one: that gives the whole subject a likelihood of zero."""
    return (-sd).then("le" if may_be_zero else "lt", 0).then("where", sd, math.nan)
