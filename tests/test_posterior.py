"""Posteriors of population models, on every route."""

import warnings

import exact
import matplotlib.pyplot as plt
import numpy as np
import pytest
import studies
from posteriors import OU, assert_calibrated, assert_matches, importance, shares_below
from scipy import stats
from studies import EXAMPLES, design, model, table, written

import csaem
from csaem.bayes import running
from csaem.bayes.mixing import Mixing
from csaem.cli import main
from csaem.data.binding.roles import Binding
from csaem.engine.problem import Problem
from csaem.engine.structs import Particles, Proposal

DATA = table("ou")


@pytest.fixture(scope="module")
def posterior():
    return csaem.sample(OU, DATA, seed=1)


@pytest.fixture(scope="module")
def answer(posterior):
    def height(draws):
        heights = -((draws / [10, 10, 1, 1, 1, 1]) ** 2).sum(axis=1) / 2
        for k, x in enumerate(draws):
            heights[k] += (
                exact.ou(DATA, dict(zip(OU.parameters, x))) if x[2:].min() > 0 else -np.inf
            )
        return heights

    return importance(height, posterior, 2500)


def test_the_exact_route_agrees_with_importance_sampling(posterior, answer):
    assert posterior.converged and posterior.draws["gamma"].shape == (4, 2000)
    assert_matches(posterior, *answer)


def test_so_do_the_other_filters(answer, either_route):
    same = csaem.Model(OU.text.replace("Normal(X, sigma)", "StudentT(1e5, X, sigma)"))
    assert either_route[:8] in str(csaem.check(same, DATA)).lower()
    assert_matches(csaem.sample(same, DATA, draws=700, chains=2, seed=1), *answer)


@pytest.mark.parametrize("sd", [1e-3, 30])
@pytest.mark.parametrize("effect", ["b ~ Normal(m, w)", "e ~ Normal(0, w); b = m + e"])
def test_subjects_rich_and_poor_in_data_mix_well(effect, sd, instruction_set):
    mixed = written(
        f"m = Real(0); w = Positive(1); {effect}; observe y ~ Normal(b, {sd});"
        "prior m ~ Normal(1, 2); prior w ~ HalfNormal(2)"
    )
    data = csaem.simulate(mixed, design(70, [1]), seed=1)
    posterior = csaem.sample(mixed, data, seed=1)
    m, w = np.meshgrid(np.linspace(-9, 11, 700), (np.arange(700) + 0.5) / 70)
    variance = w**2 + sd**2
    height = -35 * (np.log(variance) + (data.y.var(ddof=0) + (m - data.y.mean()) ** 2) / variance)
    weights, grid = np.exp(height - height.max() - ((m - 1) ** 2 + w**2) / 8), np.array([m, w])
    mean = np.average(grid := grid.reshape(2, -1), 1, weights.ravel())
    sds = np.sqrt(np.average((grid - mean[:, None]) ** 2, 1, weights.ravel()))
    assert_matches(posterior, mean, sds)
    assert min(posterior.ess.values()) / posterior.shards[0].thin > 800


@pytest.mark.parametrize(
    "declared, prior, law",
    [
        ("Real(50)", "a ~ Normal(3, 0.01)", stats.norm(3, 0.01)),
        ("Real(0)", "a ~ Uniform(2, 5)", stats.uniform(2, 3)),
        ("Positive(1)", "a ~ Normal(1, 2)", stats.truncnorm(-0.5, np.inf, 1, 2)),
        ("Positive(1)", "a ~ LogNormal(0, 0.5)", stats.lognorm(0.5)),
        ("Positive(1)", "a ~ Gamma(0.5, 2)", stats.gamma(0.5, scale=0.5)),
        ("Positive(1)", "a**2 ~ InverseGamma(5, 2)", stats.gengamma(5, -2, scale=2**0.5)),
        ("Between(0, 1, 0.5)", "a ~ Beta(0.7, 3)", stats.beta(0.7, 3)),
        ("Between(-1, 1, 0)", "a ~ HalfNormal(1)", stats.truncnorm(0, 1)),
    ],
)
def test_data_that_say_nothing_leave_the_prior(declared, prior, law):
    deaf = written(f"a = {declared}; prior {prior}; observe y ~ Normal(a, 1e6)")
    drawn = csaem.sample(deaf, design(3, [1]).assign(y=1.0), draws=5000, seed=1)
    assert drawn.converged
    assert_matches(drawn, law.mean(), law.std())


ROUTES = {
    "kalman": ("dX = (b - X)*dt + g*dW; observe y ~ Normal(X, 0.3)", 120),
    "ode": ("dX = (b - g*X**3)*dt; observe y ~ Normal(X, 0.3)", 40),
    "particles": ("dX = (b - X)*dt + g*dW; observe y ~ Poisson(exp(X))", 40),
    "quadrature": ("dX = (b - X)*dt + g*dW; observe y ~ Poisson(exp(X))", 40),
}


@pytest.mark.parametrize("route", ROUTES)
def test_ranks_are_calibrated(route, request):
    request.getfixturevalue("by_particles" if route == "particles" else "by_quadrature")
    (text, count), random, shares = ROUTES[route], np.random.default_rng(1), []
    small = written(
        f"m = Real(1); w = Positive(0.5); g = Positive(0.5); b ~ Normal(m, w); {text};"
        "prior m ~ Normal(1, 0.5); prior w ~ HalfNormal(0.5); prior g ~ Gamma(4, 8)"
    )
    for seed in range(count):
        truth = {"m": random.normal(1, 0.5), "w": abs(random.normal(0, 0.5))}
        truth["g"] = random.gamma(4, 1 / 8)
        data = csaem.simulate(small, design(4, [1, 2, 3]), truth, seed=seed)
        drawn = csaem.sample(small, data, draws=100, chains=2, seed=seed, threads=1)
        shares.append(shares_below(drawn, truth))
    assert_calibrated(shares)


def test_a_missing_prior_is_an_error_whose_suggestion_works():
    with pytest.raises(csaem.ModelError, match=r"prior w_k ~ HalfNormal\(2.5\)") as error:
        csaem.sample(model("ou"), DATA, fixed={"gamma": 0})
    mended = model("ou", add=str(error.value).split("\n", 1)[1])
    assert "gamma" not in csaem.sample(mended, DATA, fixed={"gamma": 0}, draws=20).draws


def test_too_few_draws_are_not_called_converged():
    assert not csaem.sample(OU, DATA, draws=50, seed=1).converged
    noise = np.random.default_rng(1).normal(size=(4, 1000, 1))
    assert Mixing.of(noise).failure(["a"]) is None
    for fault in np.arange(4)[:, None, None] / 4, np.linspace(0, 1, 1000)[:, None]:
        assert "disagree on a" in Mixing.of(noise + fault).failure(["a"])


def test_measures_of_mixing_are_those_of_arviz(posterior):
    with warnings.catch_warnings(action="ignore"):
        import arviz

        theirs = arviz.summary(posterior.to_arviz(), round_to="none")
        tails = arviz.ess(posterior.to_arviz(), method="tail", prob=(0.05, 0.95))
    theirs["ess_tail"] = [float(tails[name]) for name in posterior.draws]
    ours = posterior.summary()
    np.testing.assert_allclose(ours.rhat, theirs.r_hat, rtol=1e-6)
    np.testing.assert_allclose(ours[["ess", "ess_tail"]], theirs[["ess_bulk", "ess_tail"]], 0.02)


def test_draws_come_back_from_arviz(posterior):
    with warnings.catch_warnings(action="ignore"):
        theirs = posterior.to_arviz()
    assert csaem.combine([theirs] * 2).to_frame().equals(csaem.combine([posterior] * 2).to_frame())


def test_threads_change_nothing(posterior):
    assert csaem.sample(OU, DATA, seed=1, threads=1).to_frame().equals(posterior.to_frame())


def test_a_posterior_is_saved_and_plotted(posterior, tmp_path):
    posterior.save(tmp_path / "a.fit")
    loaded = csaem.load(tmp_path / "a.fit")
    assert repr(loaded) == repr(posterior) and loaded.to_frame().equals(posterior.to_frame())
    assert loaded.model.text == OU.text and len(loaded.data.subjects) == 20
    x, y = csaem.plots.posterior(loaded, "k", label="$whole").lines[0].get_data()
    assert np.average(x, weights=y) == pytest.approx(posterior.draws["k"].mean(), abs=1e-3)
    assert len(csaem.plots.chains(loaded, "k").lines) == 4
    assert len(csaem.plots.pair(loaded, "gamma", "sigma").collections[0].get_offsets()) == 8000
    plt.close("all")


def test_the_shell_samples(posterior, tmp_path, capsys):
    (tmp_path / "ou.sde").write_text(OU.text)
    inputs, saved = [str(tmp_path / "ou.sde"), str(EXAMPLES / "ou.csv")], str(tmp_path / "a.fit")
    assert main(["sample", *inputs, "--seed", "1", "--out", saved]) == 0
    assert capsys.readouterr().out.strip() == repr(csaem.load(saved))
    assert main(["sample", *inputs, "--draws", "10"]) == 1
    assert main(["sample", *inputs, "--shards", "21"]) == main(["report", saved]) == 2
    assert "holds a posterior" in capsys.readouterr().err


def test_the_start_heeds_the_prior():
    one = design(1, [1]).assign(y=1.0)
    level = "a = Real(0); s = Positive(1); prior a ~ Normal(0, 1000); observe y ~ Normal(a, s)"
    drawn = csaem.sample(written(f"{level}; prior s**2 ~ InverseGamma(6, 2)"), one, seed=1)
    law = stats.gengamma(6, -2, scale=2**0.5)
    assert_matches(drawn, [1, law.mean()], [0.4**0.5, law.std()])
    mirrored = written("a = Real(1); prior a ~ Normal(-1, 0.3); observe y ~ Normal(a*a, 0.2)")
    assert (csaem.sample(mirrored, one, seed=1).draws["a"] < 0).all()


def test_sub_steps_hold_in_the_tails():
    cubic = "a = Positive(1); X(0) = 1; dX = -a*X**3*dt + 0.3*dW; observe y ~ Normal(X, 1000)"
    data = design(1, [1, 2, 3, 4]).assign(y=0.5)
    drawn = csaem.sample(written(f"{cubic}; prior a ~ LogNormal(0, 1.5)"), data, draws=500, seed=1)
    assert stats.kstest(np.log(drawn.draws["a"][:, ::5]).ravel() / 1.5, "norm").pvalue > 0.001


def test_a_filter_that_is_to_be_smooth_ignores_its_neighbours():
    lagged = written(
        "g = Positive(0.5); lag ~ LogNormal(0, 1); dose A(lag=lag); dA = -A*dt + g*dW;"
        "observe y ~ StudentT(4, A, 0.3)"
    )
    data = design(2, [0, 1, 2, 3]).assign(amt=[1, 0, 0, 0] * 2, y=[None, 0.3, 0.5, 0.2] * 2)
    particles = Particles(Proposal.TWISTED, np.full(2, 8), np.full(2, 0.8), 0, 1, np.full(2, 2))
    engine = Problem(Binding(lagged, data), 1).engine.using(particles)
    found = [engine.conditional(np.ones(1), np.array([[[z]], [[0.3]]]))[1] for z in (-1, 0.5, 2)]
    assert np.ptp(found) < 1e-9


def test_an_sd_fixed_at_zero_is_the_model_without_that_effect():
    text = OU.text.replace("kappa ~ Normal(k, w_k)", "kappa = k")
    without = csaem.sample(csaem.Model(text), DATA, seed=1).summary()
    held = csaem.sample(OU, DATA, fixed={"w_k": 0}, seed=1)
    assert_matches(held, without["mean"].to_numpy(), without.sd.to_numpy(), without.ess_tail.min())


def test_costly_chains_stop_by_default_once_they_have_mixed(monkeypatch):
    monkeypatch.setattr(running, "COSTLY_WORK", 0)
    model, table = studies.model("ou_priors"), studies.table("ou")
    brief, whole = (csaem.sample(model, table, draws=x, seed=1) for x in (None, 2000))
    assert brief.converged
    assert 500 <= brief.draws["k"].shape[1] < whole.draws["k"].shape[1] == 2000
    error = whole.draws["k"].std() * np.hypot(brief.ess["k"] ** -0.5, whole.ess["k"] ** -0.5)
    assert abs(brief.draws["k"].mean() - whole.draws["k"].mean()) < 4 * error
