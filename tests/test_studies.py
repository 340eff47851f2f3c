"""Several outputs, occasions, and the tools that come before a fit."""

import numpy as np
import pandas as pd
import pytest
import studies
from scipy import stats

import csaem
from csaem.cli import main
from csaem.model.builtin import builtin_names

TWO = "dose A; dA = -A*dt; observe parent{} ~ Normal(A, 1); observe effect{} ~ Normal(2*A, 3)"
WIDE = pd.DataFrame(
    {"ID": 1, "TIME": [0, 1, 2], "AMT": [9, 0, 0], "parent": [None, 3, 1], "effect": [None, 7, 2]}
)
WANTED = sum(
    stats.norm.logpdf(y, k * 9 * np.exp([-1, -2]), sd).sum()
    for y, k, sd in [([3, 1], 1, 1), ([7, 2], 2, 3)]
)


def long(labels, column="DVID"):
    rows = {"TIME": [0, 1, 2, 1, 2], "AMT": [9, 0, 0, 0, 0], "DV": [0, 3, 1, 7, 2]}
    return pd.DataFrame({"ID": 1, **rows, column: [None, *np.repeat(labels, 2)]})


@pytest.mark.parametrize(
    "picks, rows",
    [
        (("", ""), WIDE),
        (("(dvid=1)", "(dvid=2)"), WIDE),
        (("", ""), long(["Parent", "effect"])),
        (("(dvid=1)", '(dvid="2")'), long([1.0, 2.0], "YTYPE")),
        (("(dvid=2)", "(dvid=3)"), long([2, 3], "CMT")),
        (('(dvid="1_Cp")', ""), long(["1_Cp", "effect"], "OBSID")),
    ],
)
def test_long_and_wide_tables_agree(picks, rows):
    model = studies.written(TWO.format(*picks))
    assert csaem.loglik(model, rows).value == pytest.approx(WANTED)
    drawn = csaem.simulate(model, rows, seed=1)
    assert list(drawn) == list(rows)
    assert csaem.check(model, drawn).counts == csaem.check(model, rows).counts


def test_other_labels_are_left_out_and_counted():
    model = studies.written("dose A; dA = -A*dt; observe y(dvid=1) ~ Normal(A, 1)")
    rows = long([1, 2]).astype({"DV": object}).replace({"DV": {7: "high"}})
    assert csaem.check(model, rows).notes == ["2 measurement(s) with DVID 2 were left out."]


@pytest.mark.parametrize(
    "picks, rows, message",
    [
        (("", ""), long([1, 2]), "no measurement is labelled as parent.*has 1 and 2"),
        (("(dvid=1)", "(dvid=3)"), long([1, 2]), "labelled as effect.*has 1 and 2"),
        (("(dvid=1)", "(dvid=1)"), long([1, 2]), "effect would take the same rows"),
        (("", ""), long([1, 2]).drop(columns="DVID"), "DV can serve several outputs only"),
        (
            ("(dvid=1)", "(dvid=2)"),
            long([1, 2]).assign(DVID=[0, 1, None, 2, 2]),
            "row 2: .*no label",
        ),
    ],
)
def test_outputs_that_cannot_be_told_apart(picks, rows, message):
    with pytest.raises(csaem.DataError, match=message):
        csaem.fit(studies.written(TWO.format(*picks)), rows)


def test_simulated_data_are_read_back_without_options():
    rows = long([1, 2], "kind").rename(columns={"AMT": "mg", "DV": "value", "ID": "who"})
    rows = rows.assign(
        RATE="fast", TIME=pd.to_datetime("2024-01-01") + pd.to_timedelta(rows.TIME, "D")
    )
    data = csaem.read_data(
        rows, id="who", amt="mg", dv="value", dvid="kind", rate=False, time_unit="d"
    )
    model = studies.written(TWO.format("(dvid=1)", "(dvid=2)"))
    assert csaem.loglik(model, data).value == pytest.approx(WANTED)
    ours, plain = (csaem.simulate(model, x, seed=1) for x in (data, long([1, 2])))
    assert csaem.loglik(model, ours).value == csaem.loglik(model, plain).value


def visits():
    """Subjects with one to three occasions, one of which comes back."""
    occasions = [["a"] * 3, ["b", "b", "a", "a"], ["c", "a", "b", "c", "c"]] * 8
    rows = [(k, t, x) for k, each in enumerate(occasions) for t, x in enumerate(each, 1)]
    return pd.DataFrame(rows, columns=["id", "time", "OCC"])


@pytest.mark.parametrize("noise", [0, 0.4])
def test_effects_on_each_occasion_against_the_multivariate_normal(noise):
    model = studies.written(
        "mu = Real(1); w = Positive(0.8); u = Positive(0.6); v = Positive(0.2); s = Positive(0.3);"
        "m ~ Normal(mu, w); kappa ~ Normal(0, u) per OCC; tilt ~ Normal(0, v) per occ;"
        f"corr(kappa, tilt) = 0.5; dX = {noise}*dW + 0*dt;"
        "observe y ~ Normal(m + kappa + tilt*t + X, s)"
    )
    rows = csaem.simulate(model, visits(), seed=1, hidden=True)
    assert (rows.groupby(["id", "OCC"]).kappa.nunique() == 1).all()
    assert rows.kappa.nunique() == len(rows.groupby(["id", "OCC"]))

    def exact(mu, w, u, v, s):
        total = 0
        for _, own in rows.groupby("id"):
            t, same = own.time.to_numpy(), own.OCC.to_numpy()[:, None] == own.OCC.to_numpy()
            shared = u * u + v * v * np.outer(t, t) + 0.5 * u * v * (t + t[:, None])
            covariance = w * w + same * shared + noise**2 * np.minimum(t, t[:, None])
            law = stats.multivariate_normal(
                np.full(len(t), mu), covariance + s * s * np.eye(len(t))
            )
            total += law.logpdf(own.y)
        return total

    fit = csaem.fit(model, rows, seed=1, fixed={"v": 0.2})
    assert fit.converged
    assert fit.loglik == pytest.approx(exact(**fit.estimates), abs=4 * fit.loglik_se + 1e-3)
    for name in "mu", "w", "u", "s":
        for side in 1, -1:
            moved = fit.estimates | {name: fit.estimates[name] + 0.3 * side * fit.se[name]}
            assert exact(**moved) < exact(**fit.estimates)
    assert fit.individuals[["kappa[1]", "kappa[2]", "kappa[3]"]].count().tolist() == [24, 16, 8]


def test_an_effect_that_follows_the_occasion_is_simulated_as_it_is_used():
    model = studies.written(
        "k ~ Normal(0, 1) per OCC; CL ~ LogNormal(k, 0.3); observe y ~ Normal(CL, 1e-12)"
    )
    rows = csaem.simulate(model, visits(), seed=1, hidden=True)
    np.testing.assert_allclose(rows.CL, rows.y, atol=1e-10)


def test_occasions_on_their_own_clocks_need_resets():
    rows = pd.DataFrame({"id": 1, "time": [1, 2, 1, 2], "OCC": [1, 1, 2, 2], "y": 1})
    with pytest.raises(csaem.DataError, match="'OCC' overlap in time"):
        csaem.check(studies.written("dX = dW; observe y ~ Normal(X, 1)"), rows)


@pytest.mark.parametrize("start", ["Normal(0, 1)", "LogNormal(0, 1)"])
def test_a_reset_redraws_a_random_start_but_keeps_the_effects(start):
    shown = "X" if start[0] == "N" else "log(X)"
    model = studies.written(
        f"m ~ Normal(0, 2); X(0) ~ {start}; dX = 0*dt; observe y ~ Normal({shown} + m, 0.5)"
    )
    rows = pd.DataFrame(
        {"id": 1, "time": [0, 1, 2, 0, 1], "EVID": [3, 0, 0, 3, 0], "y": [None, 1, 2, None, -1]}
    )
    covariance = 4 + np.array([[1, 1, 0], [1, 1, 0], [0, 0, 1]]) + 0.25 * np.eye(3)
    wanted = stats.multivariate_normal(cov=covariance).logpdf([1, 2, -1])
    assert csaem.loglik(model, rows, seed=1).value == pytest.approx(wanted, abs=1e-3)


def dosed_design(name):
    times = [0.25, 0.5, 1, 2, 4, 8, 12, 24, 48, 96]
    if name in (
        "gompertz",
        "logistic",
        "ou",
        "cir",
        "survival",
        "joint",
        "ordered_score",
        "tumour_growth",
    ):
        return studies.design(12, np.arange(1, 11))
    rows = studies.design(12, [0, *times]).assign(
        AMT=lambda x: (x.time == 0) * 100 * (1 + x.id % 3)
    )
    return rows.assign(RATE=rows.AMT * ("infusion" in name))


@pytest.mark.parametrize("name", builtin_names())
def test_each_ready_made_model_takes_its_own_simulation(name):
    model = csaem.Model.builtin(name)
    rows = csaem.simulate(model, dosed_design(name), seed=1)
    assert not csaem.check(model, rows).notes
    # One line adds the system noise or takes it away, as its comment says.
    line = next((x for x in model.text.splitlines() if x.startswith("gamma")), "")
    if "change this to: " in line:
        other = csaem.Model(model.text.replace(line, line.split("change this to: ")[1]))
        assert csaem.check(other, rows).route != csaem.check(model, rows).route


@pytest.mark.parametrize("name", ["two_compartment_infusion", "michaelis_menten", "ou"])
def test_ready_made_models_find_their_own_values_again(name):
    model = csaem.Model.builtin(name)
    fit = csaem.fit(model, csaem.simulate(model, dosed_design(name), seed=1), seed=1)
    assert fit.converged
    for key, value in model.parameters.items():
        assert not abs(fit.estimates[key] - value) > 4 * fit.se[key]


def test_new_and_check_in_the_shell(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["new", "one_compartment_bolus"]) == 0
    assert main(["new", "one_compartment_bolus"]) == main(["new", "two_compartments"]) == 2
    assert "Did you mean 'two_compartment_" in capsys.readouterr().err
    rows = long([1, 1]).iloc[:3].rename(columns={"AMT": "mg"}).assign(CENS=[0, 0, 1], WT=70)
    rows.to_csv("study.csv", index=False)
    command = ["check", "one_compartment_bolus.sde", "study.csv"]
    assert main(command) == 2
    assert main([*command, "--column", "amt=mg", "--where", "WT > 50"]) == 0
    shown = " ".join(capsys.readouterr().out.split())
    for part in "mg dose", "WT not used", "of conc 2 censored, of conc 1", "matrix exponentials":
        assert part in shown
