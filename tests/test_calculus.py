"""Derivatives against differences, and the order of the scheme that steps a nonlinear SDE."""

import grids
import numpy as np
import pytest
import studies
from scipy import special, stats

import csaem
from csaem.model.scheme import weak_step
from csaem.model.symbolic.calculus import derivatives
from csaem.model.symbolic.expressions import Graph, evaluate
from csaem.model.symbolic.functions import FUNCTIONS
from csaem.runtime import native


@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives_match_differences(name):
    x, function = Graph().input("x"), FUNCTIONS[name]
    root = function.build(*[x * 0.9 - 0.1, 1 / (x + 1.3), -x][: function.n_args])
    at = np.array([0.2, 0.45, 0.8])
    difference = (evaluate(root, {x: at + 1e-6}) - evaluate(root, {x: at - 1e-6})) / 2e-6
    np.testing.assert_allclose(evaluate(derivatives([root], x)[0], {x: at}), difference, atol=1e-7)


@pytest.mark.usefixtures("instruction_set")
def test_the_log_gamma_function():
    x = np.geomspace(1e-8, 1e12, 2000)
    np.testing.assert_allclose(
        native.apply("lgamma", x), special.gammaln(x), rtol=1e-13, atol=1e-13
    )
    assert np.isnan(native.apply("lgamma", [0, -1, np.nan])).all()


@pytest.mark.parametrize("is_explicit", [True, False])
@pytest.mark.parametrize("power", [1, 2, 3])
def test_a_step_has_weak_order_two(power, is_explicit):
    """One step's error in a moment of a square-root process falls as the cube of its length."""
    equations = studies.written("dX = 0.8*(2 - X)*dt + 0.6*sqrt(X)*dW; observe y = X").equations
    step = weak_step(equations.states, 1, ["dW"], is_explicit=is_explicit)
    z, weight = np.polynomial.hermite_e.hermegauss(9)
    errors = []
    for h in 0.02, 0.01:
        values = {equations.states[0].symbol: 1.0, equations.graph.input("step"): h}
        mean, root, quadratic = (evaluate(x, values) for x in step)
        moment = weight @ (mean + root * z + quadratic * (z * z - 1)) ** power / weight.sum()
        errors.append(moment - grids.cir_law(1, 0.8, 2, 0.6, h).moment(power))
    if power == 1 and not is_explicit:
        assert errors == pytest.approx([0, 0], abs=1e-14)
    else:
        assert errors[0] / errors[1] == pytest.approx(8, rel=0.05)


@pytest.mark.parametrize("level", [2, 0.1], ids=["positive", "touching zero"])
def test_simulated_paths_have_the_right_law_and_stay_positive(level):
    model = studies.written(
        f"X(0) = 0.5; dX = 0.8*({level} - X)*dt + 0.6*sqrt(X)*dW; observe y ~ Normal(X, 1)"
    )
    x = csaem.simulate(model, studies.design(2000, [2]), hidden=True, seed=1).X
    assert x.min() >= 0
    edges = np.append(0, grids.cir_law(0.5, 0.8, level, 0.6, 2).ppf(np.arange(1, 11) / 10))
    assert stats.chisquare(np.histogram(x, edges)[0]).pvalue > 1e-3
