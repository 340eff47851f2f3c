"""Functions of the parameters, with standard errors by the delta method."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from ..estimation.estimates import Estimates, shifted
from ..model.equations import Equations
from ..model.language.grammar import expression_in
from ..model.symbolic.calculus import jacobian
from ..model.symbolic.expressions import Expr, evaluate, inputs_of, nodes_of, substitute
from ..runtime.errors import ModelError, suggestion
from ..runtime.options import probability


class Derived(NamedTuple):
    """`lower` and `upper` make a Wald interval, on the log scale if the value must be positive."""

    value: float
    se: float
    lower: float
    upper: float


def derive(fit: Estimates, expression: str, level: float) -> Derived:
    z = NormalDist().inv_cdf(0.5 + probability(level, "level") / 2)
    equations = Equations(fit.model.text)  # its own, since the graph grows
    root = expression_in(expression, equations.graph, "derive")
    symbols = equations.parameter_symbols
    meanings = {}
    for node, (name, *_) in (inputs_of([root], "name") | inputs_of([root], "level")).items():
        if name not in equations.declared_names and name != "pi":
            hint = suggestion(name, equations.declared_names)
            raise ModelError(f"In derive: the model has no parameter '{name}'.{hint}")
        meanings[node] = equations.meaning(name)
        if any(x.op == "input" and x not in symbols for x in nodes_of([meanings[node]])):
            raise ModelError(
                f"In derive: '{name}' differs between subjects or times. Use parameters."
            )
    (root,) = substitute([root], meanings)
    at = dict(zip(symbols, fit.estimates.values()))
    value, *slopes = (
        float(np.asarray(evaluate(x, at))) for x in [root, *jacobian([root], symbols)]
    )
    is_known = [name in fit.fixed or name in fit.at_edge for name in fit.estimates]
    varies = np.not_equal(slopes, 0) & ~np.array(is_known, bool)
    gradient = np.array(slopes)[varies]
    se = float(np.sqrt(gradient @ fit.covariance.to_numpy()[varies][:, varies] @ gradient))
    if not varies.any() and any(
        slope and name in fit.at_edge for slope, name in zip(slopes, fit.estimates)
    ):
        se = np.nan
    if np.isnan(value):
        raise ModelError(f"In derive: {expression} is undefined at the estimates.")
    ranges = dict(zip(symbols, fit.ranges.values()))
    ends = ranges.get(root) or (0 if value > 0 and _is_positive(root, ranges) else -np.inf, np.inf)
    return Derived(value, se, *(shifted(value, side * z * se, *ends) for side in (-1, 1)))


def _is_positive(root: Expr, ranges: dict[Expr, tuple[float, float]]) -> bool:
    """By its form alone."""
    found: dict[Expr, bool] = {}
    for x in nodes_of([root]):
        if not x.args:
            found[x] = x.value > 0 if x.value is not None else ranges[x][0] >= 0
        elif x.op in ("add", "mul", "div"):
            is_square = x.op == "mul" and x.args[0] is x.args[1]
            found[x] = is_square or all(found[arg] for arg in x.args)
        else:
            found[x] = x.op in ("exp", "sqrt") or (x.op == "pow" and found[x.args[0]])
    return found[root]
