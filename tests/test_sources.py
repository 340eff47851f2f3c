"""Every container of a table gives the same table."""

import datetime as dt
import gzip
import io
import re
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars
import pyarrow
import pyreadstat
import pytest
from openpyxl.worksheet.formula import ArrayFormula

import csaem
from csaem.cli import main

TEXT = 'm = Real(1)\ndose A\ndA = -A*dt\nobserve DV ~ Normal(m*A + (SEX == "F"), 1)'
MODEL = csaem.Model(TEXT)
FRAME = pd.DataFrame(
    {
        "ID": [1, 1, 2, 2],
        "TIME": [0, 1.5, 0, 2],
        "AMT": [10, 0, 10, 0],
        "DV": [None, 3, None, 1.25],
        "SEX": ["F", None, "M", "M"],
    }
)
CSV = FRAME.to_csv(index=False)
WRITERS = {
    "csv.gz": lambda path: path.write_bytes(gzip.compress(CSV.encode())),
    "xlsx": lambda path: csaem.write_table(FRAME, path),
    "parquet": FRAME.to_parquet,
    "xpt": lambda path: pyreadstat.write_xport(FRAME, path, file_format_version=5),
}
CONTAINERS = {
    "polars": lambda: polars.from_pandas(FRAME),
    "lazy": lambda: polars.from_pandas(FRAME).lazy(),
    "categories": lambda: polars.from_pandas(FRAME).cast({"SEX": polars.Categorical}),
    "decimals": lambda: polars.from_pandas(FRAME).cast({"DV": polars.Decimal(9, 2)}),
    "lists": lambda: polars.from_pandas(FRAME.assign(A_=[[1]] * 4)[["A_", *FRAME]]),
    "arrow": lambda: pyarrow.table(FRAME),
    "arrow in pandas": lambda: FRAME.convert_dtypes(dtype_backend="pyarrow"),
    "text": lambda: io.StringIO("\ufeff" + CSV),
    "bytes": lambda: io.BytesIO(CSV.encode("utf-16")),
}


@pytest.fixture(scope="module")
def fit():
    return csaem.fit(MODEL, FRAME, seed=1)


@pytest.mark.parametrize("kind", CONTAINERS)
def test_containers(fit, kind):
    make = CONTAINERS[kind]
    assert csaem.fit(MODEL, make(), seed=1).estimates == fit.estimates
    assert csaem.simulate(MODEL, make(), seed=1).DV.equals(csaem.simulate(MODEL, FRAME, seed=1).DV)
    pd.testing.assert_frame_equal(fit.predict(make(), seed=1), fit.predict(FRAME, seed=1))


@pytest.mark.parametrize("ending", WRITERS)
def test_files_by_name_and_open(tmp_path, ending, capsys):
    WRITERS[ending](path := tmp_path / f"table.{ending}")
    with open(path, "rb") as file:
        for data in csaem.read_data(path), csaem.read_data(file):
            assert list(map(str, data.subjects)) == ["1", "2"]
            assert csaem.loglik(MODEL, data).value == csaem.loglik(MODEL, FRAME).value
    (tmp_path / "a.sde").write_text(TEXT)
    assert main(["check", str(tmp_path / "a.sde"), str(path)]) == 0
    assert re.search(r"dose rows +2", capsys.readouterr().out)


@pytest.mark.parametrize("ending", ["parquet", "xpt", "sas7bdat"])
def test_damaged_files_and_missing_extras(tmp_path, monkeypatch, ending):
    (path := tmp_path / f"table.{ending}").write_text(CSV)
    with pytest.raises(csaem.DataError, match=f"is not a .{ending} file"):
        csaem.read_data(path)
    for module in "pyreadstat", "pyarrow.parquet":
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(csaem.DataError, match=r"pip install 'csaem\[(sas|parquet)\]'"):
        csaem.read_data(path)


def test_what_is_no_table():
    (closed := io.StringIO(CSV)).close()
    for source, message in (closed, "cannot be read"), (io.StringIO(), "empty"), ([1], "not list"):
        with pytest.raises(csaem.DataError, match=message):
            csaem.read_data(source)


def test_dates_in_other_containers(tmp_path):
    frame = pd.DataFrame({"ID": 1, "DATE": [dt.date(2024, 1, 31), dt.date(2024, 2, 1)]})
    frame["TIME"] = [dt.time(8), dt.time(9, 30)]
    frame.to_parquet(tmp_path / "a.parquet")
    pyreadstat.write_xport(frame, tmp_path / "a.xpt")
    for source in polars.from_pandas(frame), tmp_path / "a.parquet", tmp_path / "a.xpt":
        assert csaem.read_data(source, time_unit="hours").time.tolist() == [0, 25.5]


def test_angles_and_their_covariates_from_polars_and_arrow():
    generator = np.random.default_rng(1)
    frame = pd.DataFrame({"angle": generator.normal(1, 0.5, 30), "x": generator.normal(size=30)})
    model, options = csaem.circular.ProjectedNormal(), {"seed": 1, "draws": 200}
    wanted = csaem.sample(model, frame.angle, X=frame[["x"]], **options).to_frame()
    for table in polars.from_pandas(frame), pyarrow.table(frame):
        found = csaem.sample(model, table["angle"], X=table.select(["x"]), **options)
        pd.testing.assert_frame_equal(found.to_frame(), wanted)


def with_formulas(rows, *changes):
    """`changes` are made to the sheet's XML, to save what a spreadsheet program would."""
    book, plain, changed = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    for row in [["ID", "TIME", "DV", "ARM"], *rows]:
        book.active.append(row)
    book.save(plain)
    with zipfile.ZipFile(plain) as old, zipfile.ZipFile(changed, "w") as new:
        for name in old.namelist():
            text = old.read(name).decode()
            for pattern, result in changes:
                text = re.sub(pattern, result, text)
            new.writestr(name, text)
    return csaem.read_data(io.BytesIO(changed.getvalue()))


UNSAVED = r"<v ?/>|<v></v>"


def test_formulas_count_by_their_results():
    rows = [[ArrayFormula("A2", "=MAX(C2:C3)"), "=C2", 7], [7, "=C3", 7]]
    shared = [("<f>C2</f>", '<f t="shared" ref="B2:B3" si="0">C2</f>')]
    shared += [("<f>C3</f>", '<f t="shared" si="0"/>')]
    data = with_formulas(rows, *shared, (UNSAVED, "<v>7</v>"))
    assert (data.subjects.tolist(), data.time.tolist()) == ([7], [7, 7])
    data = with_formulas([[1, 1, '=IF(B2,"",1)', "a"]], ('<c r="C2"', '<c r="C2" t="str"'))
    assert np.isnan(data.numbers("DV")).all()


@pytest.mark.parametrize(
    "row, changes",
    [
        ([1, 1, '=IF(B2="","",B2)', "a"], []),
        ([1, 1, "=B2", "a"], [(UNSAVED, "<v>0</v>")]),
        ([1, 1, ArrayFormula("C2", "=MAX(B2:B3)"), "a"], []),
        (["=B2", 1, 1, "a"], []),
        ([1, 1, 1, "=A2"], []),
    ],
)
def test_formulas_without_results(row, changes):
    model = csaem.Model('observe DV ~ Normal(ARM == "a", 1)')
    with pytest.raises(csaem.DataError, match=r"row 2: '=.*formula without its result"):
        csaem.check(model, with_formulas([row, [1, 2, 1, "a"]], *changes))
