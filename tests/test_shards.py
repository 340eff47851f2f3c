"""Consensus Monte Carlo and LISA."""

import pickle
import runpy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from angles import grid_posterior
from distributed import Client, LocalCluster
from posteriors import OU, assert_matches
from scipy import special, stats
from studies import EXAMPLES, OU_TRUTH, design, table, written

import csaem
from csaem.bayes.posterior import Posterior
from csaem.circular import ProjectedNormal, projected_normal

ANGLES = projected_normal((2, 1)).rvs(1000, 0)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("method, allowed", [("consensus", 0.15), ("lisa", 0.7)])
def test_the_posters_design_against_a_grid(method, allowed, seed):
    angles = projected_normal((2, 1)).rvs(1000, seed)
    found = csaem.sample(ProjectedNormal(), angles, shards=5, combine=method, seed=seed)
    mean, sd = grid_posterior(angles, (2, 1), 0.5)
    assert found.converged and [shard.size for shard in found.shards] == [200] * 5
    assert (np.abs(found.summary()["mean"] - mean) < allowed * sd).all()
    np.testing.assert_allclose(found.summary().sd, sd, rtol=0.1)


@pytest.fixture(scope="module")
def thousand():
    data = csaem.simulate(OU, design(1000, 0.5 * np.arange(1, 16)), OU_TRUTH, seed=1)
    return data, csaem.sample(OU, data, seed=1).summary()


@pytest.mark.parametrize("method", ["consensus", "lisa"])
def test_a_thousand_subjects_in_four_shards(thousand, method):
    data, whole = thousand
    found = csaem.sample(OU, data, shards=4, combine=method, seed=1)
    assert found.converged
    assert (np.abs(found.summary()["mean"] - whole["mean"]) < 0.7 * whole.sd).all()
    np.testing.assert_allclose(found.summary().sd, whole.sd, rtol=0.15)


def alone(shard):
    return Posterior(None, None, shard.draws, None, "a shard")


def test_consensus_tempers_the_prior_on_the_log_scale():
    counts = written("a = Positive(1); prior a ~ Gamma(2, 3); observe y ~ Poisson(a)")
    found = csaem.sample(counts, design(8, [1]).assign(y=2), shards=4, draws=5000, seed=1)
    law = stats.gamma(2 / 4 + 4, scale=1 / (3 / 4 + 2))
    assert_matches(alone(found.shards[0]), law.mean(), law.std())


@pytest.mark.parametrize(
    "latent", ["x ~ Normal(m, 1)", "next x ~ Normal(m, 1)"], ids=["effect", "particles"]
)
def test_lisa_raises_the_likelihood_with_the_latent_values_integrated_out(latent):
    counts = written(f"m = Real(0); prior m ~ Normal(0, 1); {latent}; observe y ~ Poisson(exp(x))")
    data = design(6, [1]).assign(y=5)
    found = csaem.sample(counts, data, shards=3, combine="lisa", draws=5000, seed=1)
    m, x = np.linspace(-3, 5, 400), np.linspace(-6, 6, 400)[:, None]
    each = special.logsumexp(stats.poisson.logpmf(5, np.exp(x)) - (x - m) ** 2 / 2, axis=0)
    weights = special.softmax(6 * each - m**2 / 2)
    assert_matches(alone(found.shards[0]), weights @ m, np.cov(m, aweights=weights, ddof=0) ** 0.5)


@pytest.mark.parametrize("method", ["consensus", "lisa"])
def test_shards_that_are_too_small_or_unlike_are_reported(method):
    small = csaem.sample(OU, table("ou"), shards=7, combine=method, draws=150, seed=1)
    assert not small.converged and "shards are too" in small.message
    noise = np.random.default_rng(1).normal(size=(3, 4, 1000))
    unlike = csaem.combine([{"a": x + 8 * k} for k, x in enumerate(noise)], method)
    assert "too unlike" in unlike.message
    peaked = csaem.combine([{"a": np.sign(x) + x / 10} for x in noise], method)
    assert "far from normal" in peaked.message
    X = {"group": ["rare"] * 3 + ["usual"] * 297}
    rays = csaem.sample(ProjectedNormal(), ANGLES[:300], X=X, shards=3, combine=method, seed=1)
    assert "too small" in rays.message


def test_draws_from_elsewhere_are_combined_on_the_unconstrained_scale():
    random, means, sds = np.random.default_rng(1), np.array([0, 0.5, -0.4]), np.array([1, 0.5, 0.7])
    shards = [{"a": 2 + random.lognormal(m, s, 20_000)} for m, s in zip(means, sds)]
    logs = np.log(csaem.combine(shards, ranges={"a": (2, np.inf)}).draws["a"] - 2)
    variance = 1 / (sds**-2).sum()
    assert logs.mean() == pytest.approx(variance * (means / sds**2).sum(), abs=0.02)
    assert logs.var() == pytest.approx(variance, rel=0.04)
    with pytest.raises(csaem.DataError, match="In shard 1, a must lie between 3"):
        csaem.combine(shards, ranges={"a": (3, np.inf)})
    with pytest.raises(csaem.DataError, match="Shard 2 must have a"):
        csaem.combine([shards[0], {"b": shards[1]["a"]}])


class Weighing(ThreadPoolExecutor):
    """Sends each task by pickle, and keeps its size."""

    def submit(self, work, task):
        self.sizes.append(len(sent := pickle.dumps(task)))
        return super().submit(work, pickle.loads(sent))


def test_each_worker_gets_only_its_shard_and_the_result_is_the_same():
    data = csaem.simulate(OU, design(400, np.arange(1, 11)), OU_TRUTH, seed=1)
    for model, given in (ProjectedNormal(), np.tile(ANGLES, 10)), (OU, data):
        with Weighing(2) as pool:
            pool.sizes = []
            csaem.sample(model, given, draws=10, chains=1, seed=1, executor=pool)
            sent = csaem.sample(model, given, shards=4, draws=20, seed=1, executor=pool)
        assert max(pool.sizes[1:]) < pool.sizes[0] / 3
        here = csaem.sample(model, given, shards=4, draws=20, seed=1)
        assert sent.to_frame().equals(here.to_frame())


def test_dask_gives_the_same_draws():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        sent = csaem.sample(ProjectedNormal(), ANGLES, shards=5, seed=1, executor=client)
    here = csaem.sample(ProjectedNormal(), ANGLES, shards=5, seed=1)
    assert sent.to_frame().equals(here.to_frame())


def test_a_shard_may_lack_a_level():
    rare = written(
        'a = Real(0); b = Real(0); observe y ~ Normal(a + b*(group == "rare"), 1);'
        "prior a ~ Normal(0, 3); prior b ~ Normal(0, 3)"
    )
    data = design(12, [1, 2]).assign(group=["rare"] * 2 + ["usual"] * 22)
    data = csaem.simulate(rare, data, {"b": 2}, seed=1)
    x = np.column_stack([np.ones(24), data.group == "rare"])
    covariance = np.linalg.inv(x.T @ x + np.eye(2) / 9)
    found = csaem.sample(rare, data, shards=3, seed=1)
    assert_matches(found, covariance @ x.T @ data.y, np.sqrt(covariance.diagonal()), 4000)


def test_the_posters_script_prints_its_tables_and_draws_its_figures(tmp_path, capsys):
    runpy.run_path(str(EXAMPLES / "poster.py"))["main"](tmp_path)
    assert capsys.readouterr().out.count("| LISA |") == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["shards.png", "turtles.png"]
