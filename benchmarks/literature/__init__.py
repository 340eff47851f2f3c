"""Five population models from the literature, with simulated data.

`study(name)` returns a model and its table. `python -m benchmarks.literature` fits them.
"""

import numpy as np
import pandas as pd

import csaem

from .independent import simulate
from .studies import STUDIES, Study


def model_text(chosen: Study, random: np.random.Generator) -> str:
    """Starts are 1.5 to 3 times off, either way. Correlations start at half their values."""
    lines = []
    for name, value in chosen.truth.items():
        if name.startswith("r_"):
            _, one, other = name.split("_")
            lines += [f"{name} = Between(-1, 1, {value / 2:g})", f"corr({one}, {other}) = {name}"]
        else:
            factor = random.uniform(1.5, 3) ** random.choice([-1, 1])
            lines.append(f"{name} = Positive({value * factor:.3g})")
    lines += [f"{name} ~ LogNormal(log({name}_pop), w_{name})" for name in chosen.effects]
    return "\n".join([*lines, *map(str.strip, chosen.equations.splitlines())])


def study(name: str, seed: int = 1) -> tuple[csaem.Model, pd.DataFrame]:
    """The seed sets the design, the data and the starts. csaem has no part in the data."""
    chosen, random = STUDIES[name], np.random.default_rng(seed)
    return csaem.Model(model_text(chosen, random)), simulate(chosen, random)
