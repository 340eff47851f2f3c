"""A fit applied to another table."""

import numpy as np
import pandas as pd
import pytest
from studies import design, written

import csaem
from csaem.cli import main

MODEL = written(
    "k = Positive(0.1); b = Real(0.5); w = Positive(0.3); s = Positive(0.1); dose A;"
    "e ~ Normal(0, w) per OCC; dA = -k*A*dt;"
    'observe conc ~ LogNormal(log(A) + b*(SEX == "F") + e, s)'
)
NEW = pd.DataFrame({"Patient": 1, "time": [0, 5], "amt": [10, None], "SEX": "M", "OCC": 1})


@pytest.fixture(scope="module")
def fit():
    rows = [
        {"id": i, "time": t, "amt": 10 * (t == 0), "SEX": "FM"[i % 2], "OCC": t // 3}
        for i in range(10)
        for t in range(6)
    ]
    table = csaem.simulate(MODEL, pd.DataFrame(rows), seed=1).rename(columns={"id": "Patient"})
    table["time"] = pd.Timestamp("2024-03-01") + pd.to_timedelta(table.time, "h")
    return csaem.fit(MODEL, csaem.read_data(table, id="Patient", time_unit="hours"), seed=1)


def test_it_is_read_as_the_fits_own_was(fit, tmp_path):
    assert fit.predict(NEW).population[0] == pytest.approx(10 * np.exp(-5 * fit.estimates["k"]))
    fit.data.frame.to_csv(table := tmp_path / "own.csv", index=False)
    fit.save(saved := tmp_path / "a.fit")
    pd.testing.assert_frame_equal(csaem.load(saved).predict(table), fit.predict())
    assert main(["simulate", str(saved), str(table)]) == 0


@pytest.mark.parametrize(
    "table, options, cause",
    [
        (NEW.assign(SEX="Female"), {}, "knows only F and M"),
        (NEW.rename(columns={"amt": "mg"}), {}, "no column amt for the doses"),
        (NEW.assign(conz=[None, 5]), {}, "Did you mean 'conc'"),
        (NEW.rename(columns={"Patient": "Patient_no"}), {}, "no subject column"),
        (NEW, {"times": pd.to_timedelta([7], "h")}, "in the model's unit"),
        (NEW, {"times": [-1, 2]}, "before the start"),
    ],
)
def test_a_slip_is_not_taken_for_a_choice(fit, table, options, cause):
    with pytest.raises(csaem.DataError, match=cause):
        fit.predict(table, **options)


def test_replicates_are_different_subjects(fit):
    assert len(csaem.read_data(fit.simulate(replicates=3)).subjects) == 30


def test_a_report_pools_the_occasions(fit, tmp_path):
    assert list(fit.shrinkage().index) == ["e"] and 0 <= fit.shrinkage()["e"] < 0.2
    fit.report(tmp_path / "a.html")
    assert "shrinkage" in (tmp_path / "a.html").read_text()


def test_residuals_are_plotted_by_level(fit):
    from matplotlib.figure import Figure

    ax = csaem.plots.residuals(fit, "SEX", ax=Figure().add_subplot())
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["F", "M"]


def test_a_model_without_states_is_predicted_before_its_first_row():
    model = written("a = Real(1); w = Positive(1); b ~ Normal(a, w); observe y ~ Normal(b*t, 1)")
    fit = csaem.fit(model, csaem.simulate(model, design(20, [1, 2, 3]), seed=1), seed=1)
    found = fit.predict(times=[-1, 0.5, 4])
    np.testing.assert_allclose(found.population, fit.estimates["a"] * found.time)
