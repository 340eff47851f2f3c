"""csaem among other threads and processes."""

import signal
import subprocess
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import pytest
from posteriors import OU
from studies import EXAMPLES, design, table, written

import csaem

DATA = csaem.read_data(table("ou"))
COUNTS = written("m = Real(2); dX = (m - X)*dt + 0.3*dW; observe y ~ Poisson(exp(X))")


def work(seed):
    """On a model and a table that all the callers share."""
    counts = csaem.simulate(COUNTS, design(10, range(1, 6)), seed=seed)
    fit = csaem.fit(OU, DATA, seed=seed, threads=2)
    drawn = csaem.sample(OU, DATA, draws=20, seed=seed, threads=2, fixed={"w_k": 0})
    by_particles = csaem.fit(COUNTS, counts, seed=seed, threads=2)
    return fit.estimates, fit.residuals().residual.sum(), drawn.ess, by_particles.loglik


@pytest.fixture(scope="module")
def expected():
    return [work(seed) for seed in range(4)]


def test_several_python_threads_at_once(expected):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == expected


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_after_fork_and_spawn(expected, method):
    with (
        warnings.catch_warnings(action="ignore", category=DeprecationWarning),  # pytest's threads
        ProcessPoolExecutor(1, get_context(method)) as pool,
    ):
        assert pool.submit(work, 0).result() == expected[0]


ENDLESS = """
import os, signal, sys, threading, csaem
signal.signal(signal.SIGINT, signal.default_int_handler)
model, call = csaem.Model.from_file(sys.argv[1]), csaem.sample
threading.Timer(2, os.kill, [os.getpid(), signal.SIGINT]).start()
call(model, sys.argv[2], draws=4 * 10**6, shards=2, seed=1)
"""


def test_ctrl_c_stops_the_threads_of_shards():
    command = [sys.executable, "-c", ENDLESS, EXAMPLES / "ou_priors.sde", EXAMPLES / "ou.csv"]
    assert subprocess.run(command, capture_output=True, timeout=100).returncode == -signal.SIGINT
