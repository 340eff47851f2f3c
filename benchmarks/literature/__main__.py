"""Fits five models from the literature, and checks each likelihood against one without csaem.

Usage, in the repository: python -m benchmarks.literature [NAME ...] [--no-check] [--seed N]

Each fit has default settings and one thread. The last column is the gap between the two
log-likelihoods, in units of their joint error.
"""

import argparse
import time

import numpy as np

import csaem

from . import independent, study
from .studies import STUDIES


def report(name: str, seed: int, check: bool) -> None:
    model, table = study(name, seed)
    began = time.process_time()
    fit = csaem.fit(model, table, seed=1, threads=1)
    seconds = time.process_time() - began
    print(f"{name:14}{len(STUDIES[name].effects):8}{seconds:9.1f}{fit.converged!s:>11}", end="")
    print(f"{fit.loglik:11.2f}{fit.loglik_se:7.2f}", end="", flush=True)
    if check:
        value, error = independent.loglik(STUDIES[name], table, dict(fit.estimates))
        gap = (fit.loglik - value) / np.hypot(error, fit.loglik_se)
        print(f"{value:13.2f}{error:7.2f}{gap:6.1f}", end="")
    print("" if fit.converged else f"\n  {fit.message}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(STUDIES))
    parser.add_argument("--no-check", action="store_true", help="skip the independent likelihood")
    parser.add_argument("--seed", type=int, default=1, help="for other data and starts")
    options = parser.parse_args()
    if unknown := set(options.names) - STUDIES.keys():
        parser.error(f"no model is called {min(unknown)}; there are {', '.join(STUDIES)}")
    header = f"{'model':14}{'effects':>8}{'seconds':>9}{'converged':>11}{'loglik':>11}{'error':>7}"
    print(header + ("" if options.no_check else f"{'independent':>13}{'error':>7}{'gap':>6}"))
    for name in options.names or STUDIES:
        report(name, options.seed, not options.no_check)


if __name__ == "__main__":
    main()
