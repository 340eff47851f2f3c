"""Times whole fits beside TMB, nlme and nlmixr2, each on one thread.

Needs Rscript on the PATH, with those packages and a C++ compiler. Each tool's estimates are scored
by csaem's log-likelihood, as the shortfall from the best of them.
"""

import subprocess
from functools import partial

from timing import EXAMPLES, ROOT, best_cpu_time

import csaem

FIXED = {"ou": {}, "theophylline": {"gamma": 0.0}}


def peer_results() -> list[list[str]]:
    command = ["Rscript", str(ROOT / "benchmarks" / "peers" / "fits.R"), str(ROOT)]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return [
        line.strip().split("\t")[1:] for line in output.splitlines() if line.startswith("RESULT")
    ]


def fit_from_text(text: str, data: csaem.Data, fixed: dict[str, float]) -> csaem.Fit:
    return csaem.fit(csaem.Model(text), data, seed=1, fixed=fixed, threads=1)


def main() -> None:
    peers = peer_results()
    print(f"{'example':14}{'tool':28}{'seconds':>9}{'ratio':>8}{'shortfall':>11}")
    for example, fixed in FIXED.items():
        text, data = (
            (EXAMPLES / f"{example}.sde").read_text(),
            csaem.read_data(EXAMPLES / f"{example}.csv"),
        )
        ours, fit = best_cpu_time(partial(fit_from_text, text, data, fixed))
        free = [name for name in fit.estimates if name not in fixed]
        results = {"csaem": (ours, fit.estimates)}
        for name, tool, seconds, *estimates in peers:
            if name == example:
                results[tool] = (float(seconds), fixed | dict(zip(free, map(float, estimates))))
        scores = {
            tool: csaem.loglik(fit.model, data, p, seed=1).value for tool, (_, p) in results.items()
        }
        for tool, (seconds, _) in results.items():
            shortfall = max(scores.values()) - scores[tool]
            print(f"{example:14}{tool:28}{seconds:9.3f}{seconds / ours:8.1f}{shortfall:11.4f}")


if __name__ == "__main__":
    main()
