"""Random nonlinear SDEs of one to three states, each with data simulated from it.

`drawn(number)` always gives the same problem. Its values are near a textbook model's. Half of the
problems have an effect, the drug models have doses, and the measurement's noise lies between 0.001
and 10 times what the system's noise adds from one row to the next. Starts are up to twice off.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from trust import Problem, between

import csaem


class Family(NamedTuple):
    """`values` begin with the one that may get an effect, and end with the system's noise `g`."""

    n_states: int
    values: dict[str, float]
    equations: str
    measured: str  # the mean, or for a family with `is_positive` the median
    gap: float
    signal: float = 1.0  # by which a unit of `g` moves the measurement, in a unit of time
    is_positive: bool = False
    dose: float = 0.0


FAMILIES = {
    "double well": Family(
        1, {"a": 1.5, "b": 1, "g": 0.7}, "X(0) = 1; dX = (a*X - b*X^3)*dt + g*dW", "X", 0.4
    ),
    "theta-logistic": Family(
        1,
        {"K": 10, "r": 0.8, "g": 0.15},
        "X(0) = 1; dX = r*X*(1 - (X/K)^1.5)*dt + g*X*dW",
        "X",
        0.5,
        is_positive=True,
    ),
    "Michaelis-Menten": Family(
        1,
        {"Vm": 2, "Km": 4, "g": 0.08},
        "dose A; dA = -Vm*A/(Km + A)*dt + g*A*dW",
        "A",
        0.5,
        is_positive=True,
        dose=10,
    ),
    "FitzHugh-Nagumo": Family(
        2,
        {"a": 0.5, "eps": 0.3, "g": 0.3},
        "V(0) = 0.5; dV = (V - V^3 - U)/eps*dt; dU = (1.5*V - U + a)*dt + g*dW",
        "V",
        0.3,
        signal=0.6,
    ),
    "Van der Pol": Family(
        2,
        {"k": 1, "mu": 1, "g": 0.5},
        "X(0) = 1; dX = V*dt; dV = (mu*(1 - X^2)*V - k*X)*dt + g*dW",
        "X",
        0.4,
        signal=0.3,
    ),
    "pendulum": Family(
        2,
        {"k": 3, "c": 0.3, "g": 0.4},
        "X(0) = 1.2; dX = V*dt; dV = -(k*sin(X) + c*V)*dt + g*dW",
        "X",
        0.4,
        signal=0.3,
    ),
    "Lotka-Volterra": Family(
        2,
        {"a": 1, "b": 0.5, "c": 0.8, "g": 0.1},
        "X(0) = 3; Y(0) = 1; dX = X*(a - b*Y)*dt + g*X*dW1; dY = Y*(0.4*X - c)*dt + g*Y*dW2",
        "X",
        0.5,
        is_positive=True,
    ),
    "stochastic volatility": Family(
        2,
        {"v": 0.4, "k": 0.8, "g": 0.5},
        "dX = -0.5*X*dt + v*exp(H)*dW1; dH = -k*H*dt + g*dW2",
        "X",
        0.25,
        signal=0.8,
    ),
    "saturable with two compartments": Family(
        2,
        {"Vm": 2, "q": 0.6, "g": 0.1},
        "dose A; dA = (0.4*B - q*A - Vm*A/(4 + A))*dt + g*A*dW; dB = (q*A - 0.4*B)*dt",
        "A",
        0.5,
        is_positive=True,
        dose=10,
    ),
    "SIR": Family(
        2,
        {"beta": 1.2, "nu": 0.4, "g": 0.15},
        "S(0) = 0.98; I(0) = 0.02; dS = -beta*S*I*dt - g*S*I*dW;dI = (beta*S - nu)*I*dt + g*S*I*dW",
        "I",
        0.6,
        signal=0.6,
        is_positive=True,
    ),
    "indirect response": Family(
        3,
        {"k": 0.4, "kout": 0.7, "c50": 2, "g": 0.15},
        "dose A; R(0) = 5; dA = -k*A*dt + g*A*dW1; dE = (A - E)*dt;"
        "dR = kout*(5*c50/(c50 + E) - R)*dt + g*dW2",
        "R",
        0.5,
        dose=10,
    ),
    "Goodwin": Family(
        3,
        {"a": 2, "k": 0.6, "g": 0.12},
        "X(0) = 1; Y(0) = 1; Z(0) = 0.5; dX = (a/(1 + Z^4) - k*X)*dt + g*X*dW1;"
        "dY = (X - 0.6*Y)*dt + g*Y*dW2; dZ = (0.5*Y - 0.6*Z)*dt",
        "Y",
        0.6,
        is_positive=True,
    ),
    "Lorenz": Family(
        3,
        {"r": 14, "b": 2.7, "g": 1},
        "X(0) = 4; Y(0) = 4; Z(0) = 12; dX = 10*(Y - X)*dt + g*dW1;"
        "dY = (X*(r - Z) - Y)*dt + g*dW2; dZ = (X*Y - b*Z)*dt + g*dW3",
        "X",
        0.08,
    ),
}


def drawn(number: int) -> Problem:
    random = np.random.default_rng(number)
    name = list(FAMILIES)[number % len(FAMILIES)]
    family, has_effect = FAMILIES[name], random.random() < 0.5
    truth = {key: x * random.lognormal(0, 0.15) for key, x in family.values.items()}
    ratio, text = between(random, 0.001, 10), family.equations
    truth["s"] = ratio * truth["g"] * family.signal * family.gap**0.5
    if has_effect:
        first = next(iter(truth))
        truth |= {f"{first}_pop": truth.pop(first), "w": 0.2}
        text = f"{first} ~ LogNormal(log({first}_pop), w); {text}"
    law = "LogNormal(log({}), s)" if family.is_positive else "Normal({}, s)"
    declared = "".join(f"{key} = Positive({x:.4g}); " for key, x in truth.items())
    text = f"{declared}{text}; observe y ~ {law.format(family.measured)}"
    model = csaem.Model("\n".join(line.strip() for line in text.split(";")))
    subjects = random.integers(10, 25) if has_effect else random.integers(3, 10)
    design = _design(family, subjects, random.integers(12, 30))
    truth = dict(model.parameters)
    start = {key: x * between(random, 0.5, 2) for key, x in truth.items()}
    title = f"{name}, {subjects} subjects{', an effect' * has_effect}, ratio {ratio:.2g}"
    return Problem(title, model, csaem.simulate(model, design, truth, seed=number), truth, start)


def _design(family: Family, subjects: int, rows: int) -> pd.DataFrame:
    each: list[dict[str, float]] = [{"time": family.gap * (k + 1)} for k in range(rows)]
    if family.dose:
        each += [
            {"time": family.gap * (k + 0.5 * (k > 0)), "amt": family.dose}
            for k in range(0, rows, 10)
        ]
    table = pd.DataFrame([row | {"id": i} for i in range(subjects) for row in each])
    return table.sort_values(["id", "time"], kind="stable")
