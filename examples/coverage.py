"""Simulates and refits two nonlinear models, and counts how often 95% intervals cover the truth.

Every fit begins at the model's declared values, with default settings.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import csaem


class Study(NamedTuple):
    truth: dict[str, float]
    subjects: int
    rows: int
    gap: float


STUDIES = {
    "double_well": Study(
        {"a": 1.5, "b_pop": 0.1, "w_b": 0.5, "gamma": 0.8, "sigma": 0.25}, 40, 20, 0.5
    ),
    "fitzhugh_nagumo": Study(
        {"eps": 0.3, "a_pop": 0.5, "w_a": 0.2, "gamma": 0.3, "sigma": 0.1}, 40, 24, 0.25
    ),
}


def report(name: str, study: Study, n_sets: int, threads: int | None) -> None:
    model = csaem.Model.from_file(Path(__file__).with_name(f"{name}.sde"))
    times = study.gap * np.arange(1, study.rows + 1)
    design = pd.DataFrame(
        {"id": np.arange(study.subjects).repeat(study.rows), "time": np.tile(times, study.subjects)}
    )
    result = csaem.study(model, design, study.truth, seed=range(1, n_sets + 1), threads=threads)
    print(name, result, sep="\n", end="\n\n", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=100, help="data sets for each model")
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    for name, study in STUDIES.items():
        report(name, study, arguments.sets, arguments.threads)
