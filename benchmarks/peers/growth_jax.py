"""The bootstrap filter for the growth model in JAX: compiled, in doubles, on one thread."""

import os
from functools import partial

os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"

import jax
import jax.numpy as jnp

jax.config.update("jax_enable_x64", True)


@partial(jax.jit, static_argnums=1)
def loglik(y: jax.Array, count: int, seed: int) -> jax.Array:
    def row(x: jax.Array, given: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        t, measured, keys = given
        log_weight = -0.05 * (measured - 0.05 * x * x) ** 2
        top = log_weight.max()
        running = jnp.exp(log_weight - top).cumsum()
        # Marking where each particle's offspring end is faster than a search.
        ends = jnp.floor(running * (count / running[-1]) + jax.random.uniform(keys[0])).astype(int)
        x = x[jnp.zeros(count, jnp.int32).at[ends].add(1, mode="drop").cumsum()]
        mean = 0.5 * x + 25 * x / (1 + x * x) + 8 * jnp.cos(1.2 * (t + 1))
        term = top + jnp.log(running[-1] / count / jnp.sqrt(20 * jnp.pi))
        return mean + jnp.sqrt(10) * jax.random.normal(keys[1], [count]), term

    first, later = jax.random.split(jax.random.key(seed))
    rows = jnp.arange(1, len(y) + 1), y, jax.random.split(later, (len(y), 2))
    return jax.lax.scan(row, jnp.sqrt(5) * jax.random.normal(first, [count]), rows)[1].sum()
