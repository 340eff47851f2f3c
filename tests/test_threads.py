"""One seed gives one result, and long work can be interrupted."""

import os
import pickle
import signal
import threading

import numpy as np
import pandas as pd
import pytest
import studies

import csaem
from csaem.data.binding.roles import Binding
from csaem.engine.problem import Problem
from csaem.engine.structs import Chains

FIVE_EFFECTS = "s = Positive(0.3)\n" + "".join(
    f"m{k} = Real(1)\nb{k} ~ LogNormal(m{k}, 0.3)\n" for k in range(5)
)
FIVE_EFFECTS += f"observe y ~ Normal({' + '.join(f'b{k}*cos({k}*t)' for k in range(5))}, s)"


@pytest.mark.parametrize("kind", ["quadrature", "sampling"])
def test_the_same_bits_on_any_number_of_threads(kind):
    """The studies are large enough for every kernel to use all seven threads."""
    model, params, subjects = studies.model("ou"), studies.OU_TRUTH, 3000
    if kind == "sampling":
        model, params, subjects = csaem.Model(FIVE_EFFECTS), {}, 60
    design = studies.design(subjects, 0.5 * np.arange(1, 31)).sample(frac=0.8, random_state=1)
    results = []
    for threads in 1, 2, 7:
        table = csaem.simulate(model, design, params, seed=1, threads=threads)
        fit = csaem.fit(model, table, seed=1, start=params, threads=threads)
        value = csaem.loglik(model, table, params, seed=1, threads=threads)
        results.append([table, fit.trace, fit.covariance, fit.individuals, pd.DataFrame([value])])
    for other in results[1:]:
        for first, second in zip(results[0], other):
            pd.testing.assert_frame_equal(first, second, check_exact=True)


def test_a_fit_without_a_seed_keeps_the_one_that_repeats_it():
    model, table = studies.model("ou"), studies.table("ou")
    fit = csaem.fit(model, table)
    assert csaem.fit(pickle.loads(pickle.dumps(model)), table, seed=fit.seed).trace.equals(
        fit.trace
    )
    assert not csaem.fit(model, table, seed=fit.seed + 1).trace.equals(fit.trace)


@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_stops_a_kernel_that_would_run_for_hours(threads):
    problem = Problem(Binding(studies.model("ou"), studies.table("ou")), threads)
    chains = Chains(np.zeros((20, 16, 2)), np.tile(np.eye(2), (20, 16, 1, 1)), np.empty((20, 16)))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        problem.engine.metropolis(problem.theta(None), chains, 2**31 - 1, 1, 0, 1)
