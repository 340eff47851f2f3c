"""The distributions of effects and starts. Each is a normal one in disguise."""

import math
from collections.abc import Callable

from ..symbolic.expressions import Expr
from ..symbolic.functions import expit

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


def or_zero(x: Expr) -> Expr:
    """What `as_scale` has made, but with 0 allowed, and read as the least of SDs."""
    if x.op == "where" and x is as_scale(x.args[1], may_be_zero=False):
        return as_scale(x.args[1], may_be_zero=True).then("max", 1e-300)
    return x
