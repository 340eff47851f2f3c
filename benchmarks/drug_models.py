"""Times three drug models beside pynlme and nlmixr2, each at fast settings on one thread.

Usage: python benchmarks/drug_models.py FOLDER [CASE ...]

FOLDER holds cases/CASE/model.sde with data.csv beside it, and data/warfarin_data.csv. Those data
may not be copied here. Needs pynlme, and Rscript on the PATH with nlmixr2est and a C compiler.

All tools have the same starts. csaem's time covers reading the model, standard errors and the
log-likelihood; the peers' times cover only their estimates, once compiled. The set-up is the time
of a run with next to no iterations, and is part of the seconds. The shortfall is from the
best log-likelihood that any tool's estimates reach. For warfarin, nlmixr2 has a transit compartment
in place of the lag, which accounts for some of its shortfall.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from timing import ROOT, best_cpu_time, by_the_clock

import csaem

PYNLME = sys.executable, "-P", ROOT / "benchmarks" / "peers" / "drug_models_pynlme.py"
NLMIXR2 = "Rscript", ROOT / "benchmarks" / "peers" / "drug_models.R"
PEERS = {
    "pynlme, linearised": (PYNLME, "linearised"),
    "pynlme, default SAEM": (PYNLME, "default"),
    "pynlme, short SAEM": (PYNLME, "saem"),
    "nlmixr2, short SAEM": (NLMIXR2, "saem"),
    "nlmixr2, loose FOCEi": (NLMIXR2, "focei"),
}
CASES = {
    "two_compartment": list(PEERS),
    # pynlme's linearised fit overflows on this case.
    "saturable": list(PEERS)[1:],
    # pynlme has one error model for all outputs, so it cannot fit this case.
    "warfarin_response": ["nlmixr2, short SAEM", "nlmixr2, loose FOCEi"],
}
PATIENCE = 200  # seconds by the clock for a peer, with its compilation


class Result(NamedTuple):
    seconds: float
    set_up: float
    estimates: dict[str, float]


def read_table(folder: Path, case: str) -> pd.DataFrame:
    """With NONMEM's columns, which every tool reads."""
    if case != "warfarin_response":
        return pd.read_csv(folder / "cases" / case / "data.csv")
    table = pd.read_csv(folder / "data" / "warfarin_data.csv", na_values=".")
    table = table.rename(columns=str.upper)[["ID", "TIME", "AMT", "DV", "DVID"]]
    table = table.fillna({"AMT": 0, "DVID": 1}).astype({"DVID": int})
    return table.assign(EVID=(table.AMT > 0).astype(int))


def by_peer(tool: str, case: str, table: pd.DataFrame, start: dict[str, float]) -> Result:
    program, method = PEERS[tool]
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        table.to_csv(file.name, index=False)
        starts = [f"{name}={value}" for name, value in start.items()]
        output = subprocess.check_output(
            [*program, case, method, file.name, *starts],
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
            text=True,
            timeout=PATIENCE,
        )
    seconds, set_up, *pairs = output.split("RESULT")[1].split()
    estimates = {name: float(value) for name, value in (pair.split("=") for pair in pairs)}
    return Result(float(seconds), float(set_up), estimates)


def fit_from_text(text: str, table: pd.DataFrame) -> csaem.Fit:
    return csaem.fit(csaem.Model(text), table, seed=1, threads=1)


def compare(folder: Path, case: str) -> None:
    text, table = (folder / "cases" / case / "model.sde").read_text(), read_table(folder, case)
    ours, fit = best_cpu_time(partial(fit_from_text, text, table), 2)
    results, failures = {"csaem": Result(ours, 0, dict(fit.estimates))}, {}
    if not fit.converged:
        failures["csaem"] = fit.message
    for tool in CASES[case]:
        try:
            results[tool] = by_peer(tool, case, table, fit.model.parameters)
        except subprocess.TimeoutExpired:
            failures[tool] = f"stopped after {PATIENCE} s"
        except subprocess.CalledProcessError:
            failures[tool] = "failed"
    scores = {
        tool: csaem.loglik(fit.model, table, result.estimates, seed=1, threads=1)
        for tool, result in results.items()
    }
    best = max(score.value for score in scores.values())
    for tool, (seconds, set_up, _) in results.items():
        print(f"{case:19}{tool:22}{seconds:8.2f}{set_up:8.1f}{seconds / ours:8.1f}", end="")
        print(f"{best - scores[tool].value:11.2f}{scores[tool].se:7.2f}", flush=True)
    for tool, failure in failures.items():
        print(f"{case:19}{tool:22}{failure}", flush=True)


def second_thread(folder: Path, case: str) -> None:
    model = csaem.Model.from_file(folder / "cases" / case / "model.sde")
    fit = partial(csaem.fit, model, read_table(folder, case), seed=1)
    one, two = (by_the_clock(partial(fit, threads=n), 3) for n in (1, 2))
    print(f"{case}: {one:.2f} s on one thread, {two:.2f} s on two ({one / two:.2f} times)")


def main(folder: str, *cases: str) -> None:
    print(f"{'case':19}{'tool':22}{'seconds':>8}{'set-up':>8}{'ratio':>8}", end="")
    print(f"{'shortfall':>11}{'error':>7}")
    for case in cases or CASES:
        compare(Path(folder), case)
    for case in cases or CASES:
        second_thread(Path(folder), case)


if __name__ == "__main__":
    if len(sys.argv) < 2 or set(sys.argv[2:]) - CASES.keys():
        sys.exit(f"{__doc__}\nThe cases are {', '.join(CASES)}.")
    main(*sys.argv[1:])
