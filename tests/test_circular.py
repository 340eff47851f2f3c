"""The projected normal, its sampler, and angles in every unit."""

from contextlib import suppress

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from angles import TURTLES, density, grid_posterior, loglik
from posteriors import assert_calibrated, assert_matches, importance, shares_below
from scipy import stats

import csaem
from csaem.circular import ProjectedNormal, describe, from_radians, plots, projected_normal

COV = [[2.0, -0.9], [-0.9, 0.7]]
GRID = np.linspace(0, 2 * np.pi, 200_000, endpoint=False)


def test_the_density_is_the_normals_mass_along_each_ray():
    angles = np.linspace(-3, 3, 7)
    expected = [density(a, (1, -2), COV) for a in angles]
    np.testing.assert_allclose(projected_normal((1, -2), COV).pdf(angles), expected, rtol=1e-7)


@pytest.mark.parametrize("cov", [None, COV, [[1e-2, 0], [0, 9]]])
@pytest.mark.parametrize("size", [0, 0.3, 3, 100])
def test_the_density_integrates_to_one_and_has_its_resultant(size, cov):
    law = projected_normal(size * np.array([0.6, -0.8]), cov)
    assert np.isfinite(law.logpdf(GRID)).all()
    weights = law.pdf(GRID) * GRID[1]
    assert weights.sum() == pytest.approx(1, abs=1e-9)
    mean = weights @ np.exp(1j * GRID)
    assert law.resultant_length() == pytest.approx(abs(mean), abs=1e-8)
    if size:
        assert law.mean_direction() == pytest.approx(np.angle(mean) % (2 * np.pi), abs=1e-7)


@pytest.mark.parametrize("size", [100, 1e5])
def test_the_density_opposite_a_far_mean_follows_its_series(size):
    series = np.log((1 - 3 / size**2 + 15 / size**4) / (2 * np.pi * size**2)) - size**2 / 2
    assert projected_normal((size, 0)).logpdf(np.pi) == pytest.approx(series, rel=1e-12)


@pytest.mark.parametrize("units, turn", [("radians", 2 * np.pi), ("compass", 360), ("hours", 24)])
def test_draws_follow_the_density(units, turn):
    law, grid = projected_normal((0.5, 1), COV, units=units), GRID * turn / (2 * np.pi)
    below = np.cumsum(law.pdf(grid)) * grid[1]
    assert stats.kstest(law.rvs(20_000, 1), lambda x: np.interp(x, grid, below)).pvalue > 0.001


def test_the_turtles_maxima():
    plain, general = (projected_normal.fit(TURTLES, kind) for kind in ("identity", "general"))
    assert plain.mu == pytest.approx([0.42718, 0.86675], abs=1e-5)
    assert plain.logpdf(TURTLES).sum() == pytest.approx(-117.2655, abs=1e-4)
    found = [*general.mu, general.s, general.rho, general.logpdf(TURTLES).sum()]
    assert found == pytest.approx([0.3449, 0.6954, 0.7201, 0.5089, -109.4747], abs=1e-4)


@pytest.mark.parametrize("covariance", ["identity", "general"])
@pytest.mark.parametrize("size", [0, 5, 100])
def test_a_maximum_is_no_lower_than_the_truth(size, covariance):
    truth = projected_normal((size, size / 3))
    angles = truth.rvs(300, 1)
    gain = (
        projected_normal.fit(angles, covariance).logpdf(angles).sum() - truth.logpdf(angles).sum()
    )
    assert 0 < 2 * gain < stats.chi2.isf(1e-4, 4)


def test_the_turtles_posterior(instruction_set):
    posterior = csaem.sample(ProjectedNormal(prior_sd=10), TURTLES, draws=20_000, seed=1)
    assert posterior.converged and posterior.draws["mu1"].shape == (4, 20_000)
    assert_matches(posterior, [0.4279, 0.8682], [0.1285, 0.1428])


def test_a_tight_prior_and_very_concentrated_angles_are_sampled_exactly():
    assert_matches(
        csaem.sample(ProjectedNormal(0.3), TURTLES[:9], draws=20_000, seed=1),
        *grid_posterior(TURTLES[:9], (0, 0), 2, 0.3),
    )
    angles = projected_normal((100, 0)).rvs(400, 1)
    posterior = csaem.sample(ProjectedNormal(1000), angles, seed=1)

    def height(x):
        along, across = (
            x @ [np.cos(angles), np.sin(angles)],
            x @ [-np.sin(angles), np.cos(angles)],
        )
        return (np.log(along) - across**2 / 2).sum(axis=1) - (x**2).sum(axis=1) / 2e6

    assert posterior.converged
    assert_matches(posterior, *importance(height, posterior, 10_000))


@pytest.mark.parametrize("angles", [TURTLES, TURTLES[::10]])
def test_a_general_covariance_has_its_posterior(angles):
    posterior = csaem.sample(ProjectedNormal(1, "general"), angles, draws=10_000, seed=1)

    def height(x):
        heights, is_inside = np.full(len(x), -np.inf), (x[:, 2] > 0.05) & (np.abs(x[:, 3]) < 1)
        mu1, mu2, s, rho = x[is_inside].T
        prior = stats.lognorm.logpdf(s, 1) - (mu1**2 + mu2**2) / 2
        with np.errstate(all="ignore"):
            heights[is_inside] = loglik(angles, mu1, mu2, s, rho) + prior
        return np.where(np.isfinite(heights), heights, -np.inf)

    assert_matches(posterior, *importance(height, posterior, 60_000))


def test_a_regression_has_its_posterior_and_predicts(tmp_path):
    random = np.random.default_rng(1)
    X = pd.DataFrame(
        {"year": 2000 + random.normal(0, 5, 150), "sex": random.choice(["F", "M"], 150)}
    )
    centred = np.column_stack([np.ones(150), X.year - 2000, X.sex == "M"])
    z = centred @ [[1, 0.2], [0.1, -0.1], [-1, 1]] + random.normal(size=(150, 2))
    angles = np.arctan2(z[:, 1], z[:, 0])
    posterior = csaem.sample(ProjectedNormal(1e3), angles, X=X, seed=1)
    assert list(posterior.draws)[:3] == ["mu1", "mu1_year", "mu1_sex=M"]
    rows = centred + np.array([0, 2000, 0])

    def height(x):
        mu = x.reshape(-1, 2, 3) @ rows.T
        return sum(loglik(a, *mu[..., i].T) for i, a in enumerate(angles))

    assert_matches(posterior, *importance(height, posterior, 20_000))
    posterior.save(tmp_path / "a.fit")
    new = {"year": 2000, "sex": "F"}
    found = csaem.load(tmp_path / "a.fit").predict(new, level=0.9).iloc[0]
    mu = posterior.to_frame().to_numpy().reshape(-1, 2, 3) @ [1, 2000, 0]
    ends = np.quantile(np.arctan2(mu[:, 1], mu[:, 0]), [0.05, 0.95]) % (2 * np.pi)
    assert [found.lower, found.upper] == pytest.approx(ends, abs=0.03)
    future = posterior.distribution(new).rvs(20_000, 1)
    width = (found.new_upper - found.new_lower) % (2 * np.pi)
    assert ((future - found.new_lower) % (2 * np.pi) < width).mean() == pytest.approx(0.9, abs=0.02)
    with pytest.raises(csaem.DataError, match="row 1 of X, 'sex' is f, not one of F and M"):
        posterior.predict(new | {"sex": "f"})


@pytest.mark.parametrize("covariance", ["identity", "general"])
def test_ranks_are_calibrated(covariance):
    random, shares = np.random.default_rng(1), []
    for seed in range(150):
        truth = dict(zip(["mu1", "mu2"], random.normal(0, 1.5, 2)))
        s, rho = 1, 0
        if covariance == "general":
            s, rho = truth["s"], truth["rho"] = random.lognormal(), random.uniform(-1, 1)
        law = projected_normal([truth["mu1"], truth["mu2"]], [[s * s, s * rho], [s * rho, 1]])
        model = ProjectedNormal(1.5, covariance)
        drawn = csaem.sample(model, law.rvs(12, random), draws=150, chains=2, seed=seed)
        shares.append(shares_below(drawn, truth))
    assert_calibrated(shares)


@pytest.mark.parametrize("units", ["degrees", "compass", "hours"])
def test_units_and_missing_angles_change_nothing(units):
    expected = csaem.sample(ProjectedNormal(), TURTLES, draws=50, seed=1)
    given = [None, *from_radians(TURTLES, units), np.nan]
    found = csaem.sample(ProjectedNormal(units=units), given, draws=50, seed=1)
    np.testing.assert_allclose(found.draws["mu2"], expected.draws["mu2"], rtol=1e-8)
    assert "left out: 2" in repr(found)


def test_summaries_are_right_across_the_wrap():
    night = describe(["23:00", "23:30", "00:30", "1:00", ""], "hours", level=0.999)
    assert (night.direction + 12) % 24 == pytest.approx(12) and night.missing == 1
    assert [night.lower, night.upper] == pytest.approx([23, 1], abs=0.01)
    assert describe(["NW", "n", "NNW"], "compass").direction == pytest.approx(337.5)
    assert describe(TURTLES).sd == pytest.approx(stats.circstd(TURTLES))
    bearings = projected_normal((0, 3), units="compass").rvs(50, 1)
    north = csaem.sample(ProjectedNormal(units="compass"), bearings, seed=1).predict(level=0.999)
    assert north.lower[0] > 330 and north.upper[0] < 30


@pytest.mark.parametrize(
    "angles, X, cause",
    [
        (np.degrees(TURTLES), None, "hardly be in radians"),
        ([7, 8, 9, 11], None, "hardly be in radians"),
        ([1, "east"], None, "Angle 2, 'east'"),
        ([1, np.inf], None, "Angle 2"),
        ([np.nan], None, "no angles"),
        (np.ones((3, 2)), None, "one list"),
        ([1, 2, 3], [1, 2], "2 rows, for 3"),
        (pd.Series([1, 2, 3]), pd.Series([5, 1, 2]).sort_values(), "different indexes"),
        ([1, 2, 3, 4], ["1", "2", "3", "?"], "row 4 of X, 'x1' is \\?"),
        ([1, 2, 3], [1, np.nan, 2], "row 2 of X"),
        ([1, 2, 3, 4], [[1, 2], [2, 4], [3, 6], [5, 10]], "'x2' is constant or follows"),
    ],
)
def test_bad_angles_are_explained(angles, X, cause):
    with pytest.raises(csaem.DataError, match=cause):
        csaem.sample(ProjectedNormal(), angles, X=X)


def test_plots_show_every_angle_where_it_lies():
    ax = plots.means([350, 10, 10, 350], "compass")
    places = np.asarray(ax.collections[0].get_offsets())
    assert np.degrees(places[:, 0]) == pytest.approx([80, 80, 100, 100])
    assert np.sin([line.get_xdata()[0] for line in ax.lines]) == pytest.approx([1, -1])
    heights = [bar.get_height() for bar in plots.rose(TURTLES, bins=8).patches]
    counts = np.histogram((TURTLES + np.pi / 8) % (2 * np.pi), 8, (0, 2 * np.pi))[0]
    assert np.square(heights) == pytest.approx(counts / counts.max())
    angle, height = plots.density(projected_normal((0, 2), units="hours")).lines[0].get_data()
    assert angle[height.argmax()] == pytest.approx(np.pi / 2)
    plt.close("all")


def test_concentrated_angles_get_a_word_on_the_prior_and_no_crash():
    angles = np.random.default_rng(0).normal(45, 0.3, 40)
    assert "prior_sd=10 holds" in repr(
        csaem.sample(ProjectedNormal(units="degrees"), angles, seed=1)
    )
    with suppress(csaem.DataError):
        law = projected_normal.fit(angles, "general", units="degrees")
        assert law.mean_direction() == pytest.approx(45, abs=0.2)
