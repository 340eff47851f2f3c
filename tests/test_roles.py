"""Columns whose names give them a role that they may not have, and limits written as text."""

import io

import numpy as np
import pandas as pd
import pytest

import csaem

DOSED = pd.DataFrame({"ID": 1, "TIME": [0, 2], "AMT": [100, None], "DV": [None, 1]})
BOLUS, INFUSED = 100 * np.exp(-0.2), 250 * (1 - np.exp(-0.2))  # at time 2; infused over 4


def model(rate="0.1", dose="dose A"):
    return csaem.Model(f"{dose}\ndA = -({rate})*A*dt\nobserve DV ~ Normal(A, 1e-6)")


def amount(model, table, **options):
    return csaem.simulate(model, csaem.read_data(table, **options), seed=1).DV.iloc[-1]


@pytest.mark.parametrize(
    "column, role, more",
    [
        ("DUR", "dur", {}),
        ("Tinf", "dur", {}),
        ("RATE", "rate", {}),
        ("SS", "ss", {"II": 12}),
        ("MDV", "mdv", {}),
        ("CENS", "cens", {}),
        ("LIMIT", "limit", {"CENS": [0, -1]}),
    ],
)
def test_a_covariate_takes_no_role_unasked(column, role, more):
    table, used = DOSED.assign(**{column: 1}, **more), model(f"0.1*{column}")
    with pytest.raises(csaem.DataError, match=f"uses column '{column}'.*{role}=False"):
        amount(used, table)
    simulated = csaem.simulate(used, csaem.read_data(table, **{role: False}), seed=1)
    assert simulated.DV[1] == pytest.approx(BOLUS)
    assert amount(used, simulated) == pytest.approx(BOLUS)  # as a bootstrap reads it


def test_a_role_can_be_confirmed():
    table, used = DOSED.assign(DUR=4), model("0.025*DUR")
    simulated = csaem.simulate(used, csaem.read_data(table, dur="DUR"), seed=1)
    assert [simulated.DV[1], amount(used, simulated)] == pytest.approx([INFUSED] * 2)
    beside = csaem.simulate(used, csaem.read_data(table.assign(H=[8, 0]), dur="H"), seed=1)
    assert amount(used, beside) == pytest.approx(INFUSED / 2)


@pytest.mark.parametrize(
    "rate, dose, columns, wanted",
    [
        ("0.1", "dose A(duration=DUR)", {"RATE": [-2, 0], "DUR": 4}, INFUSED),
        ("0.1", "dose A(duration=DUR/60)", {"RATE": [-2, 0], "DUR": 240}, INFUSED),
        ("0.1", "dose A(duration=DUR)", {"DUR": [4, None]}, INFUSED),
        ("0.1", "dose A(rate=RATE)", {"RATE": [25, None]}, INFUSED),
        ("AMT/1000", "dose A", {}, BOLUS),
        ("0.1*CMT*DVID*ID", "dose A", {"CMT": 1, "DVID": 1}, BOLUS),
        ("II/120", "dose A", {"II": 12, "ADDL": [1, 0]}, BOLUS),
        ("0.1*LIMIT + SS + RATE", "dose A", {"LIMIT": 1, "SS": 0, "RATE": 0}, BOLUS),
        ("T/370", "dose A", {"T": 37}, BOLUS),
    ],
)
def test_double_uses_that_agree(rate, dose, columns, wanted):
    assert amount(model(rate, dose), DOSED.assign(**columns)) == pytest.approx(wanted)


def test_a_duration_in_other_units_is_not_overruled_in_silence():
    with pytest.raises(csaem.DataError, match="dur=False"):
        amount(model(dose="dose A(duration=DUR/60)"), DOSED.assign(DUR=[240, None]))


@pytest.mark.parametrize("name", ["AMOUNT", "RATE", "DUR", "SS", "LIMIT", "OBS", "T"])
def test_an_output_with_a_roles_name(name):
    table = pd.DataFrame({"ID": 1, "TIME": [0, 1], name: [1.0, 2.0]})
    found = csaem.loglik(csaem.Model(f"observe {name} ~ Normal(1, 1)"), table).value
    assert found == pytest.approx(-np.log(2 * np.pi) - 0.5)


@pytest.mark.parametrize(
    "text, table, message",
    [
        ("observe T ~ Normal(0, 1)", "ID,T\n1,3", "observes column 'T'.*also the time"),
        ("observe y ~ Normal(T, 1)", "ID,Visit,T,y\n1,1,20,1\n1,2,25,1", "uses column 'T'"),
        ("observe y ~ Normal(OBS, 1)", "ID,TIME,OBS\n1,1,3", "uses column 'OBS'.*the measurement"),
        ("observe y ~ Normal(0, 1)", "ID,TIME,y,MDV\n1,1,3,0\n1,2,3,7.5", "line 3: .*mdv=False"),
        ("observe y ~ Normal(0, 1)", "ID,VisitDay,T,y\n1,1,18,2\n2,2,21,3", "time='VisitDay'"),
        ("observe y ~ Normal(0, 1)", "ID,Day,T,y\n1,1,18,2\n1,2,21,3", "time='T' or time='Day'"),
        ("observe y ~ Normal(0, 1)", "ID,Time (h),T,y\n1,1,8,2\n1,2,9,3", r"time='Time \(h\)'"),
    ],
)
def test_roles_in_doubt(text, table, message):
    with pytest.raises(csaem.DataError, match=message):
        csaem.check(csaem.Model(text), io.StringIO(table))


def test_t_is_the_time_if_nothing_else_can_be():
    table = pd.DataFrame({"ID": 1, "T": [1, 2], "Year": 1988, "y": 1})
    assert csaem.check(csaem.Model("observe y ~ Normal(T, 1)"), table).roles["T"].startswith("time")
    assert csaem.read_data(table.assign(Day=[5, 6]), time="T").time.tolist() == [1, 2]


def test_guessed_roles_are_named():
    assert not csaem.check(model(), DOSED.assign(RATE=[25, 0])).notes
    table = DOSED.set_axis(["SUBJ", "T", "DOSE", "OBS"], axis=1).assign(TINF=[4, 0], CMT=[1, 2])
    notes = " ".join(csaem.check(model(), table).notes)
    for column in table:
        assert f"{column} as the" in notes
    assert "SUBJ" not in " ".join(csaem.check(model(), csaem.read_data(table, id="SUBJ")).notes)
    assert "dur=False" in csaem.check(model(), DOSED.assign(DUR=36)).notes[0]


def test_a_table_saved_before_roles_were_confirmed_keeps_them():
    state = csaem.read_data(DOSED.assign(DUR=4)).state()
    for key in "rules", "confirmed", "levels", "has_formulas":
        del state[key]
    data, used = csaem.Data.restored(state), model("0.025*DUR")
    for table in data, data.read_alike(DOSED.assign(DUR=4)), csaem.simulate(used, data, seed=1):
        assert csaem.simulate(used, table, seed=1).DV[1] == pytest.approx(INFUSED)


def test_the_zero_of_a_sas_transport_file():
    zero = 5.397605346934028e-79
    table = DOSED.assign(RATE=zero, EVID=[1, zero], MDV=[1, zero], DV=[zero, 1])
    for source in table, io.StringIO(table.to_csv(index=False, float_format="%.7g")):
        assert amount(model(), source) == pytest.approx(BOLUS)


LEVEL = csaem.Model("m = Real(1)\ns = Positive(1)\nobserve DV ~ Normal(m, s)")
CODED = pd.DataFrame(
    {"ID": [1, 1, 1, 2, 2, 2], "TIME": [1, 2, 3] * 2, "DV": [1, 0.5, 2, 3, 0.5, 1.5]}
).assign(CENS=[0, 1, 0, -1, 1, 0])


def typed(below="<0.5", above=">3"):
    return CODED.drop(columns="CENS").assign(DV=[1, below, 2, above, below, 1.5])


@pytest.mark.parametrize("signs", [("<0.5", ">3"), ("<= 0.5", ">= 3"), ("≤0,5", "≥ 3,0")])
def test_limits_as_a_laboratory_writes_them(signs):
    table, wanted = typed(*signs), csaem.loglik(LEVEL, CODED).value
    agreeing = table.assign(CENS=[0, 1, 0, None, 1, 0])
    for source in table, agreeing, io.StringIO(table.to_csv(index=False, sep=";")):
        assert csaem.loglik(LEVEL, source).value == wanted


def test_written_limits_count_wherever_cens_does(tmp_path):
    ours, theirs = (csaem.fit(LEVEL, x, seed=1) for x in (typed(), CODED))
    ours.save(tmp_path / "a.fit")
    for fit in ours, csaem.load(tmp_path / "a.fit"):
        assert fit.estimates == theirs.estimates
        pd.testing.assert_frame_equal(fit.residuals(seed=1), theirs.residuals(seed=1))
    for seed in range(5):
        drawn = [csaem.simulate(LEVEL, x, seed=seed, censor=True) for x in (typed(), CODED)]
        pd.testing.assert_frame_equal(*drawn)
    assert csaem.read_data(typed(), where="DV >= 0.5").frame.index.tolist() == [0, 2, 3, 5]


def test_fewer_than_a_count_rules_it_out():
    counts = csaem.Model("observe DV ~ Poisson(2)")
    for cell, chance in ("<2", 3 / np.e**2), ("<=2", 5 / np.e**2), (">1", 1 - 3 / np.e**2):
        table = pd.DataFrame({"ID": [1], "TIME": 1, "DV": cell})
        assert csaem.loglik(counts, table).value == pytest.approx(np.log(chance))


def test_limits_that_cannot_be_taken():
    with pytest.raises(csaem.DataError, match=r"row 1: '<0.5'.*'CENS' has 0. Write 1"):
        csaem.loglik(LEVEL, typed().assign(CENS=0))
    with pytest.raises(csaem.DataError, match=r"'<18'.*Only a measurement"):
        csaem.loglik(csaem.Model("observe DV ~ Normal(AGE, 1)"), CODED.assign(AGE="<18"))
