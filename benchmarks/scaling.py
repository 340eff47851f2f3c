"""How a fit's time grows with subjects, rows and the model, and what a second thread gains."""

import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from timing import EXAMPLES, ROOT, best_cpu_time, by_the_clock

import csaem
from csaem.model.builtin import builtin_text

OU = csaem.Model.from_file(EXAMPLES / "ou.sde")
TRUTH = {"log_tau": 0.6, "k": 1, "w_tau": 0.1, "w_k": 0.1, "gamma": 0.05, "sigma": 0.05}
MEASURED = """
import sys, time, csaem
model, data = csaem.Model.from_file(sys.argv[1]), csaem.read_data(sys.argv[2])
began = time.process_time()
message = csaem.fit(model, data, seed=1, threads=1).message
peak = next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(f"{time.process_time() - began:.2f} s, {int(peak) / 2**10:.0f} MB. {message}")
"""


def design(subjects: int, times: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(
        {"id": np.repeat(np.arange(subjects), len(times)), "time": np.tile(times, subjects)}
    )


def ou_study(subjects: int, rows: int = 15) -> pd.DataFrame:
    return csaem.simulate(OU, design(subjects, 0.5 * np.arange(1, rows + 1)), TRUTH, seed=1)


def sizes() -> None:
    """Each in a process of its own, whose memory includes the reading of the file."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "study.csv")
        for subjects, rows in (1000, 15), (10_000, 15), (100_000, 15), (20, 1500), (20, 15_000):
            ou_study(subjects, rows).round(6).to_csv(path, index=False)
            print(f"{subjects:,} subjects of {rows:,} rows: ", end="", flush=True)
            subprocess.run([sys.executable, "-c", MEASURED, EXAMPLES / "ou.sde", path], check=True)


def threads() -> None:
    well = csaem.Model.from_file(EXAMPLES / "double_well.sde"), EXAMPLES / "double_well.csv"
    for name, (model, table), repeats in (
        ("double well", well, 1),
        ("1,000 subjects", (OU, ou_study(1000)), 7),
    ):
        fit = partial(csaem.fit, model, csaem.read_data(table), seed=1)
        one, two = (by_the_clock(partial(fit, threads=n), repeats) for n in (1, 2))
        print(f"{name}: {one:.2f} s on one thread, {two:.2f} s on two ({one / two:.2f} times)")


def by_nlmixr2(name: str, table: pd.DataFrame) -> tuple[float, dict[str, float]]:
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        table.to_csv(file.name, index=False)
        command = ["Rscript", ROOT / "benchmarks" / "peers" / "large.R", name, file.name]
        seconds, *pairs = subprocess.check_output(command, text=True).split("RESULT")[1].split()
    return float(seconds), {key: float(x) for key, x in (pair.split("=") for pair in pairs)}


def large_models() -> None:
    """Each on 40 subjects with 12 samples after one dose; and by nlmixr2, if R is on the PATH."""
    eight = builtin_text("three_compartment_oral").replace("dose Gut", "dose Gut(fraction=F)")
    for name in "Q2", "V2", "Q3", "V3":
        eight = eight.replace(f"\n{name}     =", f"\n{name}_pop =")
        eight += f"w_{name} = Positive(0.3)\n{name} ~ LogNormal(log({name}_pop), w_{name})\n"
    eight += "w_F = Positive(0.3)\nF ~ LogNormal(0, w_F)\n"
    ten = builtin_text("one_compartment_oral").replace("dose Gut", "dose T1")
    ten = ten.replace("dGut = -ka*Gut*dt", "dGut = (ktr*T8 - ka*Gut)*dt\nktr = Positive(8)")
    ten += "dT1 = -ktr*T1*dt\n" + "".join(
        f"dT{k} = ktr*(T{k - 1} - T{k})*dt\n" for k in range(2, 9)
    )
    for name, text, last in ("eight", eight, 240), ("ten", ten, 36):
        table = design(40, np.append(0, np.geomspace(0.4, last, 12)))
        table = csaem.simulate(
            model := csaem.Model(text), table.eval("amt = 100*(time == 0)"), seed=1
        )
        start = {key: 1.5 * value for key, value in model.parameters.items()}
        seconds, fit = best_cpu_time(
            partial(csaem.fit, model, table, start=start, seed=1, threads=1), 1
        )
        print(
            f"{name}: {seconds:.1f} s, log-likelihood {fit.loglik:.2f}. {fit.message}", flush=True
        )
        if shutil.which("Rscript"):
            seconds, estimates = by_nlmixr2(name, table)
            loglik = csaem.loglik(model, table, estimates, seed=1).value
            print(f"  nlmixr2's SAEM: {seconds:.1f} s, log-likelihood {loglik:.2f}", flush=True)


def starting() -> None:
    for label, arguments in (
        ("import pandas", ["-c", "import pandas"]),
        ("import csaem", ["-c", "import csaem"]),
        ("and all that a fit needs", ["-c", "import csaem; csaem.fit"]),
        ("csaem --help", ["-m", "csaem", "--help"]),
    ):
        run = partial(subprocess.run, [sys.executable, *arguments], stdout=subprocess.DEVNULL)
        print(f"{label}: {by_the_clock(run, 5):.2f} s")


PARTS = {part.__name__: part for part in (sizes, threads, large_models, starting)}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
