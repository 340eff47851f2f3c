"""Times `read_data` beside `pandas.read_csv` on a million rows, and the refusals of huge inputs.

python benchmarks/reading.py
"""

import gzip
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

import csaem

ROWS = 1_000_000
ONE_STATE = "dose A\ndA = -A*dt\nobserve DV ~ Normal(A, 1)\n"


def tables() -> dict[str, tuple[pd.DataFrame, dict]]:
    generator, row = np.random.default_rng(1), np.arange(ROWS)
    plain = pd.DataFrame({"ID": row // 10, "TIME": row % 10 * 1.5})
    plain["DV"] = generator.lognormal(size=ROWS).round(4)
    is_dose = row % 10 == 0
    dosing = plain.assign(DV=plain.DV.mask(is_dose), AMT=np.where(is_dose, 100, np.nan))
    dosing = dosing.assign(WT=(50 + plain.ID % 400 / 10), SEX=np.where(plain.ID % 2, "F", "M"))
    named = dosing.assign(ID="S-" + plain.ID.astype(str))
    return {
        "plain": (plain, {}),
        "doses": (dosing, {}),
        "text names, semicolons": (named, {"sep": ";", "decimal": ","}),
    }


def least_times(*actions) -> list[float]:
    times = np.empty((5, len(actions)))
    for turn, k in np.ndindex(times.shape):
        began = time.perf_counter()
        actions[k]()
        times[turn, k] = time.perf_counter() - began
    return times.min(axis=0).tolist()


def compare(folder: Path) -> None:
    for name, (table, form) in tables().items():
        path = folder / "table.csv"
        table.to_csv(path, index=False, na_rep=".", **form)
        theirs, ours = least_times(
            lambda path=path, form=form: pd.read_csv(path, na_values=".", **form),
            lambda path=path: csaem.read_data(path),
        )
        print(f"{name:24} pandas {theirs:.2f} s, csaem {ours:.2f} s: {ours / theirs:.1f} times")


def too_large(folder: Path) -> dict[str, tuple[str, str]]:
    (folder / "ok.csv").write_text("ID,TIME,AMT,DV\n1,0,1,.\n1,1,.,1\n")
    (folder / "addl.csv").write_text("ID,TIME,AMT,ADDL,II,DV\n1,0,1,1e12,1,.\n1,1e9,.,.,.,1\n")
    (folder / "bomb.csv.gz").write_bytes(gzip.compress(b"1,1,1,1\n" * 2**23) * 100)
    states = range(49)
    tangle = " + ".join(f"sin(X{k}*A)*dW{k}" for k in states)
    return {
        "characters": (ONE_STATE + "# padding\n" * 5_000_000, "ok.csv"),
        "nesting": (ONE_STATE + "a = " + "(" * 50_000 + "1" + ")" * 50_000, "ok.csv"),
        "states": (ONE_STATE + "".join(f"dX{k} = A*dt\n" for k in range(9000)), "ok.csv"),
        "effects": (ONE_STATE + "".join(f"e{k} ~ Normal(0, 1)\n" for k in range(8000)), "ok.csv"),
        "operations": (
            ONE_STATE + "".join(f"dX{k} = {k}*dt + {tangle}\n" for k in states),
            "ok.csv",
        ),
        "doses": (ONE_STATE, "addl.csv"),
        "unpacked size": (ONE_STATE, "bomb.csv.gz"),
    }


def refuse(model: str, data: str) -> None:
    """In a process of its own, so that its peak memory is its own."""
    check, began = csaem.check, time.perf_counter()
    with suppress(csaem.ModelError, csaem.DataError):
        check(csaem.Model.from_file(model), data)
        print("NOT REFUSED", end=" ")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{time.perf_counter() - began:.2f} s, {peak:.0f} MB in all")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        subprocess.run([sys.executable, __file__, name], check=True)
        for limit in sorted(folder.glob("*.sde")):
            print(f"{limit.name.split('.')[0]:24}", end=" ", flush=True)
            data = folder / limit.name.split(".", 1)[1].removesuffix(".sde")
            subprocess.run([sys.executable, __file__, limit, data], check=True)
        compare(folder)


def write_inputs(folder: Path) -> None:
    for limit, (model, data) in too_large(folder).items():
        (folder / f"{limit}.{data}.sde").write_text(model)


if __name__ == "__main__":
    # A child inherits its parent's peak memory, so the inputs are written by another.
    match sys.argv[1:]:
        case [folder]:
            write_inputs(Path(folder))
        case [model, data]:
            refuse(model, data)
        case _:
            main()
