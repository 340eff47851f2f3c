"""The operators and functions of the model language, in terms of the tape's operations."""

import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

from .expressions import Expr


class Function(NamedTuple):
    build: Callable[..., Expr]
    n_args: int
    takes_more: bool = False


def expit(x: Expr) -> Expr:
    return 1 / ((-x).then("exp") + 1)


def normal_cdf(x: Expr) -> Expr:
    return x.then("log_ndtr").then("exp")


def atan2(y: Expr, x: Expr) -> Expr:
    """By the tangent of half the angle, in the form that does not cancel."""
    length = (x * x + y * y).then("sqrt")
    ahead, behind = ((a / b).then("atan") * 2 for a, b in ((y, length + x), (length - x, y)))
    on_axis = x.then("lt", 0) * math.pi
    return (-x).then("lt", 0).then("where", ahead, y.then("where", behind, on_axis))


def _operation(op: str, n_args: int = 1) -> Function:
    return Function(lambda first, *others: first.then(op, *others), n_args)


def _extreme(op: str) -> Function:
    return Function(lambda *args: reduce(lambda a, b: a.then(op, b), args), 2, takes_more=True)


_ON_THE_TAPE = (
    "exp expm1 log log1p sqrt abs sin cos tan asin acos atan sinh cosh tanh erf floor lgamma"
)

FUNCTIONS: dict[str, Function] = {
    **{op: _operation(op) for op in _ON_THE_TAPE.split()},
    "log10": Function(lambda x: x.then("log") / math.log(10), 1),
    "log2": Function(lambda x: x.then("log") / math.log(2), 1),
    "logit": Function(lambda p: (p / (1 - p)).then("log"), 1),
    "expit": Function(expit, 1),
    "normal_cdf": Function(normal_cdf, 1),
    "atan2": Function(atan2, 2),
    "ceil": Function(lambda x: -(-x).then("floor"), 1),
    "sign": Function(lambda x: (-x).then("lt", 0) - x.then("lt", 0), 1),
    "pow": _operation("pow", 2),
    "where": _operation("where", 3),
    "min": _extreme("min"),
    "max": _extreme("max"),
}

COMPARISONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "<": lambda a, b: a.then("lt", b),
    "<=": lambda a, b: a.then("le", b),
    ">": lambda a, b: b.then("lt", a),
    ">=": lambda a, b: b.then("le", a),
    "==": lambda a, b: a.then("eq", b),
    "!=": lambda a, b: 1 - a.then("eq", b),
}
