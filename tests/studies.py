"""The example studies, and designs to simulate on."""

from pathlib import Path

import numpy as np
import pandas as pd

import csaem

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
OU_TRUTH = {"log_tau": 0.6, "k": 1, "w_tau": 0.1, "w_k": 0.1, "gamma": 0.05, "sigma": 0.05}


def model(name, *replacements, add=""):
    text = (EXAMPLES / f"{name}.sde").read_text()
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    return csaem.Model(text + add)


def table(name):
    frame = pd.read_csv(EXAMPLES / f"{name}.csv")
    return frame.rename(columns={"Plot": "id", "Subject": "id", "Time": "time"})


def design(subjects, times):
    return pd.DataFrame(
        {"id": np.repeat(np.arange(subjects), len(times)), "time": np.tile(times, subjects)}
    )


def written(text):
    """A model whose statements are separated by semicolons."""
    return csaem.Model(text.replace(";", "\n"))


def assert_loglik(found, exact, slack=0.0):
    """Within four stated errors, and the oracle's own `slack`."""
    assert abs(found.value - exact) <= 4 * found.se + slack + 1e-6, (found, exact)


def recovered(model, design, seed=1, **options):
    """Simulates at the declared values, and fits from elsewhere."""
    table = csaem.simulate(model, design, seed=seed, **options)
    start = {name: 0.8 * value for name, value in model.parameters.items()}
    fit = csaem.fit(model, table, start=start, seed=seed)
    assert fit.converged, fit.message
    for name, value in model.parameters.items():
        assert abs(fit.estimates[name] - value) < 4 * fit.se[name], name
    return fit


def normal_rule(count=60):
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes, weights / weights.sum()
