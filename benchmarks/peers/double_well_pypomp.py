"""Fits the double well by pypomp's IF2, and then by its gradients. Prints one line of JSON a
method.

pypomp has no random effects, so the subjects follow each other in one series, and the effect is a
state that is drawn anew at each start. Every call is made twice, to leave compilation out.
"""

import json
import sys
import time
from functools import partial

import jax
import jax.numpy as jnp
import pandas as pd
import pypomp
from pypomp.types import (
    CovarDict,
    InitialTimeFloat,
    ObservationDict,
    ParamDict,
    RNGKey,
    StateDict,
    StepSizeFloat,
    TimeFloat,
)

TABLE = pd.read_csv(sys.argv[1])
SPAN, STEPS = TABLE.time.max(), 10
LOGGED = "a", "w_b", "gamma", "sigma"
START = {"a": 0.0, "b_pop": 0.0, "w_b": -0.69, "gamma": -0.69, "sigma": -0.69}


def rinit(theta_: ParamDict, key: RNGKey, covars: CovarDict, t0: InitialTimeFloat):
    return {"X": 0.0, "z": 0.0}


def rproc(
    X_: StateDict,
    theta_: ParamDict,
    key: RNGKey,
    covars: CovarDict,
    t: TimeFloat,
    dt: StepSizeFloat,
):
    noise, is_first = jax.random.normal(key, (2,)), (t + dt / 2) % SPAN < dt
    x, z = jnp.where(is_first, 0, X_["X"]).clip(-4, 4), jnp.where(is_first, noise[1], X_["z"])
    drift = jnp.exp(theta_["a"]) * (x - x**3) + theta_["b_pop"] + jnp.exp(theta_["w_b"]) * z
    return {"X": x + drift * dt + jnp.exp(theta_["gamma"]) * jnp.sqrt(dt) * noise[0], "z": z}


def dmeas(Y_: ObservationDict, X_: StateDict, theta_: ParamDict, covars: CovarDict, t: TimeFloat):
    return jax.scipy.stats.norm.logpdf(Y_["y"], X_["X"], jnp.exp(theta_["sigma"]))


def main() -> None:
    times = TABLE.time + SPAN * pd.factorize(TABLE.id)[0]
    theta = pypomp.PompParameters(START)
    ys = TABLE[["y"]].set_index(times)
    model = pypomp.Pomp(ys, theta, ["X", "z"], 0.0, rinit, rproc, dmeas=dmeas, nstep=STEPS)
    walk = pypomp.RWSigma(dict.fromkeys(START, 0.01)).geometric_cooling(0.02)
    rates = pypomp.LearningRate(dict.fromkeys(START, 0.03))
    total = 0.0
    for name, method in (
        ("IF2", partial(model.mif, 500, 20, walk)),
        ("IF2 and gradients", partial(model.train, 500, 15, rates)),
    ):
        for _ in range(2):
            began = time.process_time()
            method(key=jax.random.key(1), theta=theta)
            found = {k: float(x) for k, x in model.theta[0].items()}
        total, theta = total + time.process_time() - began, pypomp.PompParameters(found)
        estimates = {k: float(jnp.exp(x)) if k in LOGGED else x for k, x in found.items()}
        print(json.dumps([name, total, estimates]))


if __name__ == "__main__":
    main()
