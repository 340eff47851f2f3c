import exact
import numpy as np
import pandas as pd
import pytest
import studies
from scipy import special, stats

import csaem


@pytest.mark.usefixtures("instruction_set")
def test_paths_have_the_exact_joint_distribution():
    model = csaem.Model(
        "X(0) ~ Normal(1, 0.5)\nY(0) = 2*X\nZ(0) = 3\ndZ = -Z*dt\n"
        "dX = (Z - X)*dt + 0.4*dW\ndY = (X - 0.5*Y + 1)*dt + 0.2*dW + 0.3*dW2\n"
        "observe x = X\nobserve y ~ LogNormal(Y, 0.1)"
    )
    slope, loading = (
        np.array([[-1, 0, 1], [1, -0.5, 0], [0, 0, -1]]),
        np.array([[0.4, 0], [0.2, 0.3], [0, 0]]),
    )
    steps = [exact.transition(slope, [0, 1, 0], loading @ loading.T, gap) for gap in (0.3, 2)]
    mean, covariance = exact.path_moments(
        steps, np.array([1, 2, 3]), np.outer([0.5, 1, 0], [0.5, 1, 0])
    )
    seen = [0, 1, 3, 4]
    covariance = covariance[np.ix_(seen, seen)] + np.diag([0, 0.01, 0, 0.01])

    table = csaem.simulate(model, studies.design(20_000, [0.3, 2.3]), seed=1)
    drawn = np.column_stack([table.x, np.log(table.y)]).reshape(-1, 4)
    z = np.linalg.solve(np.linalg.cholesky(covariance), (drawn - mean[seen]).T)
    assert stats.kstest(z.ravel(), "norm").pvalue > 1e-3
    assert abs(z.mean(axis=1)).max() < 4 / np.sqrt(20_000)
    assert abs(np.cov(z) - np.eye(4)).max() < 4 * np.sqrt(2 / 20_000)


def test_effects_have_their_declared_distribution():
    model = csaem.Model(
        "a ~ LogNormal(1, 0.3)\nb ~ Normal(WT, 2)\ncorr(b, a) = -0.6\nobserve y ~ Normal(a + b, 1)"
    )
    design = studies.design(20_000, [0]).assign(WT=lambda d: d.id % 7)
    table = csaem.simulate(model, design, seed=1, hidden=True)
    z = np.array(
        [(np.log(table.a) - 1) / 0.3, (table.b - table.WT) / 2, table.y - table.a - table.b]
    )
    assert abs(z.mean(axis=1)).max() < 4 / np.sqrt(20_000)
    assert abs(np.cov(z) - [[1, -0.6, 0], [-0.6, 1, 0], [0, 0, 1]]).max() < 4 * np.sqrt(2 / 20_000)


def test_the_design_is_kept_and_can_be_read_back(tmp_path):
    original = pd.read_csv(studies.EXAMPLES / "soybean.csv").sample(
        frac=1, random_state=1, ignore_index=True
    )
    original.loc[5, "weight"] = np.nan
    model = studies.model("soybean")
    table = csaem.simulate(
        model, csaem.read_data(original, id="Plot"), {"sigma": 0.01, "gamma": 0, "w_top": 0}, seed=1
    )
    pd.testing.assert_frame_equal(
        table.drop(columns=["id", "weight"]), original.drop(columns="weight"), check_dtype=False
    )
    assert table.weight.isna().tolist() == original.weight.isna().tolist()
    assert abs(np.log(table.weight) - 3 + 7 * np.exp(-0.05 * table.Time)).max() < 0.05
    table.to_csv(tmp_path / "drawn.csv", index=False)
    assert csaem.loglik(model, tmp_path / "drawn.csv").value == pytest.approx(
        csaem.loglik(model, table).value
    )


def test_an_undefined_measurement_is_an_error():
    model = csaem.Model("observe y ~ Normal(log(t - 1), 1)")
    with pytest.raises(csaem.DataError, match=r"row 1: y .* cannot be drawn"):
        csaem.simulate(model, studies.design(1, [2, 0]))


def test_an_unrelated_id_column_is_not_read_back_as_the_subject():
    design = pd.DataFrame({"Plot": [7, 7, 8], "ID": [1, 2, 3], "time": [1, 2, 1]})
    table = csaem.simulate(studies.model("ou"), csaem.read_data(design, id="Plot"))
    assert csaem.read_data(table).subjects.tolist() == [7, 8]


@pytest.mark.parametrize("km", [1, 3])
def test_a_level_that_falls_steeply_is_drawn_accurately_on_the_log_scale(km):
    """With next to no noise, saturable elimination follows Wright's omega function."""
    model = studies.written(
        "g = Positive(1e-6); v ~ LogNormal(log(10), 0.2); dose A;"
        f"dA = -v*A/({km} + A)*dt + g*A*dW; observe y ~ LogNormal(log(A), 0.1)"
    )
    table = studies.design(20, [0, 1, 2, 4, 6, 8, 10, 12]).assign(amt=lambda x: 100 * (x.time == 0))
    drawn = csaem.simulate(model, table, seed=1, hidden=True).query("time > 0")
    level = km * special.wrightomega(np.log(100 / km) + (100 - drawn.v * drawn.time) / km)
    assert level.min() < 1e-3
    np.testing.assert_allclose(drawn.A, level, rtol=0.04, atol=1e-9)
