"""Times the double well beside pypomp, its posterior, and ever longer series on both routes.

Usage: python benchmarks/nonlinear.py [PYTHON], where that other Python has pypomp. Run it on one
core, as with `taskset -c 0`.
"""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from timing import best_cpu_time

import csaem

HERE = Path(__file__).parent
TABLE = HERE.parent / "examples" / "double_well.csv"
WELL = csaem.Model.from_file(TABLE.with_suffix(".sde"))
SERIES = csaem.Model("""
a = Positive(1)
gamma = Positive(0.8)
sigma = Positive(0.25)
dX = a*(X - X^3)*dt + gamma*dW
observe y ~ Normal(X, sigma)
""")
PRIORS = """
prior a ~ LogNormal(0, 1)
prior b_pop ~ Normal(0, 1)
prior w_b ~ HalfNormal(1)
prior gamma ~ LogNormal(0, 1)
prior sigma ~ LogNormal(-1, 1)
"""


def beside_pypomp(pythons: list[str]) -> None:
    seconds, fit = best_cpu_time(partial(csaem.fit, WELL, TABLE, seed=1, threads=1), 3)
    found = [["csaem", seconds, fit.estimates]]
    for python in pythons:
        lines = subprocess.check_output([python, HERE / "peers" / "double_well_pypomp.py", TABLE])
        found += map(json.loads, lines.splitlines())
    best = csaem.fit(WELL, TABLE, seed=1, start=fit.estimates, precision=4)
    values = [csaem.loglik(WELL, TABLE, x, precision=4).value for *_, x in found]
    for (name, seconds, _), value in zip(found, values):
        print(f"{name}: {seconds:.1f} s, shortfall {max(best.loglik, *values) - value:.2f}")


def long_series() -> None:
    for estimator in csaem.Quadrature(), csaem.SaemDa():
        for rows in 300, 3000:
            design = pd.DataFrame({"id": 1, "time": 0.5 * np.arange(1, rows + 1)})
            table = csaem.simulate(SERIES, design, seed=1)
            call = partial(estimator.fit, SERIES, table, seed=1, threads=1)
            seconds, fit = best_cpu_time(call, 1)
            print(f"{fit.estimator}, {rows} rows: {seconds:.2f} s. {fit.message}")


def posterior() -> None:
    model = csaem.Model(WELL.text + PRIORS)
    seconds, drawn = best_cpu_time(partial(csaem.sample, model, TABLE, seed=1, threads=1), 1)
    print(f"The posterior: {seconds:.0f} s. {drawn.message}")


if __name__ == "__main__":
    beside_pypomp(sys.argv[1:])
    long_series()
    posterior()
