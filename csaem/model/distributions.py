"""The distributions of effects and starts. Each is a normal one in disguise."""

import math
from collections.abc import Callable

from .expressions import Expr
from .functions import expit

# From the normal scale to the declared one.
EFFECTS: dict[str, Callable[[Expr], Expr]] = {
    "Normal": lambda x: x,
    "LogNormal": lambda x: x.then("exp"),
    "LogitNormal": expit,
}
STARTS = {name: EFFECTS[name] for name in ("Normal", "LogNormal")}


def as_scale(sd: Expr, *, may_be_zero: bool) -> Expr:
    """The SD, or NaN where it is not one: that gives the whole subject a likelihood of zero."""
    return (-sd).then("le" if may_be_zero else "lt", 0).then("where", sd, math.nan)
