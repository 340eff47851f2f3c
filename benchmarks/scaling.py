"""How a fit's time grows with subjects and rows, and what a second thread gains."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from timing import EXAMPLES, by_the_clock

import csaem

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


def starting() -> None:
    for label, arguments in (
        ("import pandas", ["-c", "import pandas"]),
        ("import csaem", ["-c", "import csaem"]),
        ("and all that a fit needs", ["-c", "import csaem; csaem.fit"]),
        ("csaem --help", ["-m", "csaem", "--help"]),
    ):
        run = partial(subprocess.run, [sys.executable, *arguments], stdout=subprocess.DEVNULL)
        print(f"{label}: {by_the_clock(run, 5):.2f} s")


PARTS = {part.__name__: part for part in (sizes, threads, starting)}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
