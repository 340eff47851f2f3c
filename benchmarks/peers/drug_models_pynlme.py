"""Fits one drug model with pynlme, without standard errors, and prints as drug_models.R does.

Usage: python drug_models_pynlme.py two_compartment|saturable linearised|saem TABLE NAME=START ...
"""

import sys
import time

import numpy as np
import pandas as pd
import pynlme
from pynlme.ode import ode_model


def two_compartment(phi: np.ndarray, x: np.ndarray, dose: np.ndarray) -> np.ndarray:
    """The sum of three exponentials, each weighted by its residue."""
    ka, volume, clearance, flow, deep = np.atleast_2d(phi).T
    k10, k12, k21 = clearance / volume, flow / volume, flow / deep
    half = (k10 + k12 + k21) / 2
    alpha = half + np.sqrt(half**2 - k10 * k21)
    beta = k10 * k21 / alpha
    total = sum(
        (k21 - own) / ((one - own) * (other - own)) * np.exp(-own * x[:, 0])
        for own, one, other in ((ka, alpha, beta), (alpha, beta, ka), (beta, ka, alpha))
    )
    return dose[..., 0] * ka / volume * total


def saturable_slopes(t: float, y: np.ndarray, phi: np.ndarray, dose: np.ndarray) -> np.ndarray:
    """The gut is in closed form, which leaves two states."""
    ka, volume, most, half, flow, deep = phi.T
    level = y[:, 0] / volume
    exchange = flow * (level - y[:, 1] / deep)
    absorbed = dose[:, 0] * ka * np.exp(-ka * t)
    return np.column_stack([absorbed - most * level / (half + level) - exchange, exchange])


saturable = ode_model(
    saturable_slopes,
    y0=lambda phi, dose: np.zeros((len(phi), 2)),
    output=lambda y, phi, dose: y[:, 0] / phi[:, 1],
    method="RK45",
    rtol=1e-4,
    atol=1e-2,
)
CASES = {
    "two_compartment": (two_compartment, ["ka", "V", "CL", "Q", "V2"]),
    "saturable": (saturable, ["ka", "V", "VM", "KM", "Q", "V2"]),
}
METHODS = {
    "linearised": (pynlme.nlmefit, {}),
    "default": (pynlme.nlmefitsa, {"random_state": 1}),
    "saem": (pynlme.nlmefitsa, {"random_state": 1, "NIterations": [50, 50, 50]}),
}


def main(case: str, method: str, path: str, *pairs: str) -> None:
    (curve, effects), (estimator, options) = CASES[case], METHODS[method]
    start = {name: float(value) for name, value in (pair.split("=") for pair in pairs)}
    table = pd.read_csv(path)
    rows = table[table.EVID == 0]
    began = time.process_time()
    typical, covariance, stats, _ = estimator(
        rows[["TIME"]].to_numpy(float),
        rows.DV.to_numpy(float),
        rows.ID.to_numpy(),
        table.groupby("ID")[["AMT"]].sum().to_numpy(float),
        curve,
        np.log([start[f"{name}_pop"] for name in effects]),
        ParamTransform=[1] * len(effects),
        ErrorModel="proportional",
        Vectorization="Full",
        ComputeStdErrors=False,
        **options,
    )
    seconds = time.process_time() - began
    estimates = {"b": np.ravel(stats.errorparam)[-1]}
    for name, mean, variance in zip(effects, typical, np.diag(covariance)):
        estimates |= {f"{name}_pop": np.exp(mean), f"w_{name}": np.sqrt(variance)}
    print("RESULT", seconds, 0, *(f"{name}={value}" for name, value in estimates.items()))


if __name__ == "__main__":
    main(*sys.argv[1:])
