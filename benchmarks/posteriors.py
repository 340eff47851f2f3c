"""Effective draws a second beside NumPyro and NumPy, and the gain from a second Dask worker.

Needs NumPyro and ArviZ. csaem's time covers its whole call; NumPyro's leaves out its compilation.
"""

import time

import arviz
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from peers import samplers
from timing import EXAMPLES

import csaem
from csaem.circular import ProjectedNormal, projected_normal


def rate(chain: samplers.Chain) -> float:
    """The fewest effective draws of any parameter for a CPU second: the median of three seeds."""
    rates = []
    for seed in 1, 2, 3:
        began = time.process_time()
        draws = chain(seed)
        seconds = time.process_time() - began
        rates.append(min(float(arviz.ess(values)) for values in draws.values()) / seconds)
    return float(np.median(rates))


def compare(title: str, model: object, data: object, peers: dict[str, samplers.Chain]) -> None:
    ours = rate(lambda seed: csaem.sample(model, data, seed=seed, threads=1).draws)
    print(f"{title:14}{'csaem':14}{ours:9,.0f}")
    for name, chain in peers.items():
        theirs = rate(chain)
        print(f"{title:14}{name:14}{theirs:9,.0f}{ours / theirs:8.1f} times")


def on_workers(count: int, angles: np.ndarray) -> float:
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=count, **options) as cluster, Client(cluster) as client:
        csaem.sample(ProjectedNormal(), angles[:1000], shards=8, executor=client)  # imports
        return csaem.sample(ProjectedNormal(), angles, shards=8, seed=1, executor=client).seconds


def main() -> None:
    model = csaem.Model.from_file(EXAMPLES / "ou_priors.sde")
    table = pd.read_csv(EXAMPLES / "ou.csv")
    compare("ou", model, table, {"NumPyro NUTS": samplers.ou_by_nuts(table, model.parameters)})
    angles = projected_normal((2, 1)).rvs(1_000_000, 0)
    few = angles[:1000]
    peers = {
        "NumPy Gibbs": samplers.angles_by_gibbs(few),
        "NumPyro NUTS": samplers.angles_by_nuts(few),
    }
    compare("1,000 angles", ProjectedNormal(), few, peers)
    one, two = on_workers(1, angles), on_workers(2, angles)
    print(f"A million angles in 8 shards: {one:.1f} s on one worker, {two:.1f} s on two ", end="")
    print(f"({one / two:.2f} times)")


if __name__ == "__main__":
    main()
