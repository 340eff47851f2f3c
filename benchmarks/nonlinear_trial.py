"""Default fits of random nonlinear SDEs: do they converge, cover the truth, and have the right
value?

    python benchmarks/nonlinear_trial.py [FIRST LAST]

A convergence is false if the truth, at the same precision, has a higher likelihood than the fit.
"""

import signal
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from nonlinear_models import FAMILIES, drawn
from nonlinear_oracles import by_bootstrap, on_a_grid

import csaem

USEFUL_ERROR = 0.3  # of an independent value
MOST_SECONDS = 60  # a fit that takes longer counts as one that has not converged
FALSE_BY = 0.5  # in log-likelihood, beyond three errors


def _give_up(*_: object) -> None:
    raise TimeoutError


def tried(number: int) -> dict[str, object]:
    problem, family = drawn(number), list(FAMILIES.values())[number % len(FAMILIES)]
    began = time.process_time()
    signal.signal(signal.SIGVTALRM, _give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, MOST_SECONDS)
    try:
        fit = csaem.fit(problem.model, problem.table, seed=1, start=problem.start, threads=1)
    except TimeoutError:
        print(f"{number} {problem.title}: stopped after {MOST_SECONDS} s.", flush=True)
        return {"seconds": MOST_SECONDS, "converged": False, "is_false": False}
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    seconds = time.process_time() - began
    truth = csaem.loglik(problem.model, problem.table, problem.truth, seed=1, threads=1)
    p, independent = fit.estimates, (np.nan, np.nan)
    with np.errstate(all="ignore"):
        if family.n_states == 1 and min(p["s"], p["g"]) > 0:
            independent = on_a_grid(family, problem.table, p)
        elif "w" not in p and p["s"] > 0.5 * p["g"] * family.signal * family.gap**0.5:
            independent = by_bootstrap(family, problem.table, p, number)
    wanted, rows = pd.Series(problem.truth), fit.table.dropna(subset=["lower", "upper"])
    is_covered = wanted[rows.index].between(rows.lower, rows.upper)
    gap = (fit.loglik - independent[0]) / np.hypot(fit.loglik_se, independent[1])
    found = {
        "seconds": seconds,
        "converged": fit.converged,
        "is_false": fit.converged
        and truth.value - fit.loglik > FALSE_BY + 3 * np.hypot(truth.se, fit.loglik_se),
        "intervals": len(rows),
        "covered": int(is_covered.sum()),
        "gap": gap if independent[1] < USEFUL_ERROR else np.nan,
    }
    print(
        f"{number} {problem.title}: {fit.estimator}, {seconds:.1f} s, "
        f"{fit.loglik - truth.value:.1f} above the truth, {fit.loglik - independent[0]:.3f} "
        f"± {fit.loglik_se:.3f} ± {independent[1]:.3f} from the independent value, "
        f"missed {is_covered.index[~is_covered].tolist()}. {fit.message[:200]}",
        flush=True,
    )
    return found


def main(first: int = 1400, last: int = 1599) -> None:
    with ProcessPoolExecutor() as pool:
        found = pd.DataFrame(pool.map(tried, range(first, last + 1)))
    seconds, gaps = found.seconds, found.gap.dropna().abs()
    print(f"{found.converged.sum()} of {len(found)} converged, {found.is_false.sum()} falsely.")
    print(f"{found.covered.sum():.0f} of {found.intervals.sum():.0f} intervals covered the truth.")
    print(f"{(gaps < 3).sum()} of {len(gaps)} are within three errors of an independent value.")
    print(f"Seconds: median {seconds.median():.1f}, nine in ten {seconds.quantile(0.9):.1f}.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
