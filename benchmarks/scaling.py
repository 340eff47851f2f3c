"""How a fit's time grows with subjects and rows, and the memory of a large one."""

import resource
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from timing import EXAMPLES, best_cpu_time

import csaem

TRUTH = {"log_tau": 0.6, "k": 1, "w_tau": 0.1, "w_k": 0.1, "gamma": 0.05, "sigma": 0.05}

# The shape of a study of neurons: 240 recordings of 2,000 exact measurements each.
NEURON = """
input_pop = Real(0.2)
w_input = Positive(0.1)
leak = Positive(20)
gamma = Positive(0.03)
input ~ Normal(input_pop, w_input)
dX = (input - leak*X)*dt + gamma*dW
observe v = X
"""


def design(subjects: int, rows: int, gap: float) -> pd.DataFrame:
    times = gap * np.arange(1, rows + 1)
    return pd.DataFrame(
        {"id": np.repeat(np.arange(subjects), rows), "time": np.tile(times, subjects)}
    )


def growth(sizes: list[tuple[int, int]]) -> None:
    model, last = csaem.Model.from_file(EXAMPLES / "ou.sde"), np.nan
    for subjects, rows in sizes:
        data = csaem.read_data(csaem.simulate(model, design(subjects, rows, 0.5), TRUTH, seed=1))
        seconds, fit = best_cpu_time(partial(csaem.fit, model, data, seed=1, threads=1), 3)
        print(f"{subjects:8}{rows:7}{seconds:9.3f}{seconds / last:7.1f}  {fit.message}")
        last = seconds


def memory() -> None:
    truth = {"input_pop": 0.39, "w_input": 0.06, "leak": 38.5, "gamma": 0.0136}
    with tempfile.TemporaryDirectory() as folder:
        model, data = Path(folder, "neuron.sde"), Path(folder, "neuron.csv")
        model.write_text(NEURON)
        table = csaem.simulate(csaem.Model(NEURON), design(240, 2000, 0.00015), truth, seed=1)
        table.round(6).to_csv(data, index=False)
        command = [sys.executable, "-m", "csaem", "fit", str(model), str(data), "--threads", "1"]
        subprocess.run([*command, "--seed", "1"], check=True, stdout=subprocess.DEVNULL)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    megabytes = used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"480,000 rows from the shell: {used.ru_utime + used.ru_stime:.1f} s, {megabytes:.0f} MB")


if __name__ == "__main__":
    memory()
    print("subjects   rows  seconds  ratio")
    growth([(subjects, 15) for subjects in (20, 200, 2000, 20_000)])
    growth([(20, rows) for rows in (15, 150, 1500, 15_000)])
