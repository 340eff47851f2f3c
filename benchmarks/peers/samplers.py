"""The posteriors of benchmarks/posteriors.py by NumPyro's NUTS, and by a Gibbs sampler in NumPy.

Each function returns one that takes a seed and draws one chain. NUTS is compiled beforehand.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
from numpyro import distributions as laws
from numpyro.infer import NUTS, init_to_value

numpyro.enable_x64()
WARM_UP = 1000

Chain = Callable[[int], dict[str, np.ndarray]]


def _nuts(model: Callable[[], None], start: dict[str, float], draws: int) -> Chain:
    sampler = NUTS(model, init_strategy=init_to_value(values=start))
    first = sampler.init(jax.random.key(0), WARM_UP, None, (), {})
    constrain = jax.vmap(sampler.postprocess_fn((), {}))

    def advance(state, _):
        return (later := sampler.sample(state, (), {})), later.z

    @jax.jit
    def run(key):
        _, places = jax.lax.scan(advance, first._replace(rng_key=key), length=WARM_UP + draws)
        return constrain(places)

    def chain(seed: int) -> dict[str, np.ndarray]:
        values = run(jax.random.key(seed))
        return {name: np.asarray(values[name])[None, WARM_UP:] for name in start}

    chain(0)
    return chain


def ou_by_nuts(table: pd.DataFrame, start: dict[str, float]) -> Chain:
    """With a Kalman likelihood, for subjects that share evenly spaced times."""
    wide = table.pivot(index="time", columns="id", values="y")
    gap, count = wide.index[0], wide.shape[1]

    def model() -> None:
        p = {
            name: numpyro.sample(
                name, laws.Normal(0, 10) if name in ("log_tau", "k") else laws.HalfNormal(1)
            )
            for name in start
        }
        with numpyro.plate("subjects", count):
            tau = jnp.exp(numpyro.sample("own_log_tau", laws.Normal(p["log_tau"], p["w_tau"])))
            level = tau * numpyro.sample("kappa", laws.Normal(p["k"], p["w_k"]))
        decay = jnp.exp(-gap / tau)
        settled = p["gamma"] ** 2 * tau / 2

        def measure(belief, y):
            mean = level + decay * (belief[0] - level)
            variance = settled + decay**2 * (belief[1] - settled)
            total = variance + p["sigma"] ** 2
            gain, miss = variance / total, y - mean
            return (mean + gain * miss, variance * (1 - gain)), jnp.log(total) + miss**2 / total

        _, deviances = jax.lax.scan(measure, (jnp.zeros(count),) * 2, wide.to_numpy())
        numpyro.factor("measurements", -deviances.sum() / 2)

    return _nuts(model, start, 2000)


def angles_by_nuts(angles: np.ndarray) -> Chain:
    rays = np.column_stack([np.cos(angles), np.sin(angles)])

    def model() -> None:
        mu = jnp.array([numpyro.sample(name, laws.Normal(0, 10)) for name in ("mu1", "mu2")])
        numpyro.sample("rays", laws.ProjectedNormal(mu), obs=rays)

    return _nuts(model, {"mu1": 0.5, "mu2": 0.5}, 10_000)


def angles_by_gibbs(angles: np.ndarray) -> Chain:
    rays, count = np.array([np.cos(angles), np.sin(angles)]), len(angles)
    precision = count + 10**-2

    def chain(seed: int) -> dict[str, np.ndarray]:
        random, radii, means = np.random.default_rng(seed), np.ones(count), []
        for _ in range(WARM_UP + 10_000):
            means.append(rays @ radii / precision + random.standard_normal(2) / precision**0.5)
            centre = means[-1] @ rays
            reach = np.sqrt((radii - centre) ** 2 + 2 * random.standard_exponential(count))
            inner = np.maximum(centre - reach, 0) ** 2
            radii = np.sqrt(inner + random.random(count) * ((centre + reach) ** 2 - inner))
        return dict(zip(["mu1", "mu2"], np.transpose(means[WARM_UP:])[:, None]))

    return chain
