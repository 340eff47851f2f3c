"""Dates, workbooks, spellings of numbers, `where`, and the limits on a file."""

import datetime as dt
import gzip
import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
import studies

import csaem

MOMENTS = [dt.datetime(2024, 2, 1, 8), dt.datetime(2024, 2, 1, 20, 30), dt.datetime(2024, 3, 13, 8)]
HOURS = [0, 12.5, 41 * 24]


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d %H:%M",
        "%Y-%m-%dT%H:%M:%S.000Z",
        "%Y/%m/%d %H:%M:%S",
        "%d/%m/%Y %H:%M",
        "%m/%d/%y %I:%M %p",
        "%d.%m.%Y %H:%M",
        "%d-%b-%y %H:%M",
        "%d%b%Y:%H:%M:%S",
        "%B %d, %Y %I:%M%p",
    ],
)
def test_spellings_of_dates(form):
    rows = pd.DataFrame({"id": 1, "time": [x.strftime(form) for x in MOMENTS]})
    assert csaem.read_data(rows, time_unit="hours").time.tolist() == HOURS


@pytest.mark.parametrize(
    "columns, options",
    [
        ({"time": MOMENTS}, {}),
        ({"time": pd.to_timedelta(HOURS, "h")}, {}),
        ({"time": ["0:00", "12:30", "984:00"]}, {}),
        ({"time": ["2024-02-01 08:00+01:00", "2024-02-01 14:00-05:30", "2024-03-13 07:00Z"]}, {}),
        ({"date": [x.date() for x in MOMENTS], "time": [x.time() for x in MOMENTS]}, {}),
        ({"DAT2": ["2024-02-01"] * 2 + ["2024-03-13"], "time": [8, 20.5, 8]}, {"date": "DAT2"}),
        ({"day": [1, 1, 42], "time": ["8:00", "20:30", "8:00"]}, {}),
        ({"day": [20240201, 20240201, 20240313], "time": [8, 20.5, 8]}, {"date": "day"}),
    ],
)
def test_other_ways_to_keep_time(columns, options):
    data = csaem.read_data(pd.DataFrame({"id": 1, **columns}), time_unit="h", **options)
    assert data.time.tolist() == HOURS


@pytest.mark.parametrize(
    "times, unit, message",
    [
        (["2024-01-01", "2024-01-02"], None, "row 0: .*time_unit="),
        (["01/02/2024", "03/02/2024"], "days", "row 0: '01/02/2024'.*day_first="),
        (["13/02/2024", "02/14/2024", "15/02/2024"], "days", "row 1: .*not a date like the others"),
        (["2024-01-01", "2024-02-30"], "days", "row 1: '2024-02-30'"),
        (["23:00", "01:00"], "hours", "row 1: .*past midnight"),
        (["2024-01-01", "2024-01-02"], "moons", "time_unit must be"),
    ],
)
def test_times_that_are_ambiguous(times, unit, message):
    with pytest.raises(csaem.DataError, match=message):
        csaem.read_data(pd.DataFrame({"id": 1, "time": times}), time_unit=unit)


def test_hours_beside_a_date_are_ambiguous():
    rows = pd.DataFrame({"id": 1, "date": ["2024-01-01", "2024-01-02"], "time": [0, 24]})
    with pytest.raises(csaem.DataError, match="date='date' for the first, or date=False"):
        csaem.read_data(rows, time_unit="hours")
    assert csaem.read_data(rows).time.tolist() == [0, 24]


def test_each_subject_has_its_own_origin():
    rows = pd.DataFrame({"id": [1, 1, 2], "date": ["01/02/2024", "03/02/2024", "05/02/2024"]})
    for day_first, wanted in (True, [0, 2, 0]), (False, [0, 60, 0]):
        assert csaem.read_data(rows, time_unit="days", day_first=day_first).time.tolist() == wanted


@pytest.mark.parametrize(
    "cell, decimal",
    [("1,234.5", "."), ("1 234.5", "."), ("1'234.5", "."), ("1.234,5", ","), ("1.2345D+03", ".")],
)
def test_spellings_of_numbers(cell, decimal):
    rows = pd.DataFrame({"id": 1, "time": [cell]})
    assert csaem.read_data(rows, decimal=decimal).time.tolist() == [1234.5]


@pytest.mark.parametrize(
    "header, rows",
    [
        ("DAT1,TIME", "01/02/24,8:00 01/02/24,9:30 02/02/24,8:00"),
        ("DAT1,TIME", "010224,8:00 010224,9:30 020224,8:00"),
        ("DAT2,TIME", "24-01-31,8:00 24-01-31,9:30 24-02-01,8:00"),
        ("DAT2,TIME", "240131,8:00 240131,9:30 240201,8:00"),
        ("DAT3,TIME", "2024-05-03,8:00 2024-05-03,9:30 2024-06-03,8:00"),
        ("DAT3,TIME", "24/05/03,8:00 24/05/03,9:30 24/06/03,8:00"),
        ("DATE,TIME", "99-01-31,8:00 99-01-31,9:30 99-02-01,8:00"),
        ("DATE,TIME", "31012024,8:00 31012024,9:30 01022024,8:00"),
        ("DATE,TIME", "01312024,8:00 01312024,9:30 02012024,8:00"),
        ("DATE,TIME", "20240131,0800 20240131,0930 20240201,0800"),
        ("DATE,TIME", "45322,8:00 45322,9:30 45323,8:00"),
        ("DAY,TIME", "-1,0800 -1,0930 0,0800"),
        ("DATE", "45322.333333 45322.395833 45323.333333"),
        ("TIME", "202401310800 202401310930 202402010800"),
        ("TIME", "20240131T080000 20240131T093000 20240201T080000"),
    ],
)
def test_dates_in_nonmems_orders_and_without_separators(header, rows):
    text = "\n".join([f"ID,{header}", *(f"1,{row}" for row in rows.split())])
    assert csaem.read_data(io.StringIO(text), time_unit="hours").time.tolist() == [0, 1.5, 24]


@pytest.mark.parametrize("column", ["DATE", "TIME"])
def test_a_date_without_separators_is_no_number(column):
    rows = pd.DataFrame({"ID": 1, column: [20240130, 20240131, 20240201]})
    assert csaem.read_data(rows, time_unit="days").time.tolist() == [0, 1, 2]
    with pytest.raises(csaem.DataError, match="time_unit="):
        csaem.read_data(rows)


@pytest.mark.parametrize(
    "header, rows, unit, message",
    [
        ("DATE,TIME", "240130,8:00 240201,8:00", "days", "line 2: '240130'.*year first or last"),
        ("DATE,TIME", "24-01-30,8:00 24-01-31,8:00", "days", "year first or last"),
        ("DATE,TIME", "10224,8:00 20224,8:00", "days", "line 2: '10224'"),
        ("DAT3,TIME", "2024-01-30,8:00", "days", "year, day, month, which NONMEM"),
        ("DATE,TIME", "2024-01-30,8 2024-01-31,9.5 2024-02-01,10", None, "date='DATE'"),
        ("DATE,TIME", "2024-01-30,800 2024-01-31,930", "hours", "date='DATE'"),
        ("DATE,TIME", "2024-01-30,0.3333 2024-01-31,0.5", None, "date='DATE'"),
        ("TIME", "45322.25 45323.5", "hours", "spreadsheet's dates.*date='TIME'"),
    ],
)
def test_dates_and_clocks_that_read_in_two_ways(header, rows, unit, message):
    text = "\n".join([f"ID,{header}", *(f"1,{row}" for row in rows.split())])
    with pytest.raises(csaem.DataError, match=message):
        csaem.read_data(io.StringIO(text), time_unit=unit)


def test_the_advice_on_doubtful_clocks_works():
    rows = pd.DataFrame({"ID": 1, "DATE": ["2024-01-30", "2024-01-31"], "TIME": [800, 930]})
    assert csaem.read_data(rows, time_unit="h", date="DATE").time.tolist() == [0, 25.5]
    assert csaem.read_data(rows, date=False).time.tolist() == [800, 930]
    serials = pd.DataFrame({"ID": 1, "TIME": [45322.25, 45323.5]})
    assert csaem.read_data(serials, time_unit="h", date="TIME").time.tolist() == [0, 30]


@pytest.mark.parametrize("times", [[0, 7, 14], [7, 14, 21], [1, 2, 3], [100, 268, 436]])
def test_times_since_the_start_beside_a_date(times):
    rows = pd.DataFrame(
        {"ID": 1, "DATE": ["2024-01-01", "2024-01-08", "2024-01-15"], "TIME": times}
    )
    data = csaem.read_data(rows)
    assert data.time.tolist() == data.read_alike(rows).time.tolist() == times


def test_a_programs_own_dates_have_no_order():
    rows = pd.DataFrame({"ID": 1, "DAT3": [dt.date(2024, 5, 3), dt.date(2024, 6, 3)]})
    for table in rows, rows.astype({"DAT3": "datetime64[s]"}):
        assert csaem.read_data(table, time_unit="days").time.tolist() == [0, 31]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook(tmp_path):
    rows = [["A study, of sorts"], [], [None, "ID", "Time", "DV"]]
    rows += [[None, "a,b", x, y] for x, y in zip(MOMENTS, [0.1, None, " 3 "])]
    path = workbook(tmp_path / "study.XLSX", notes=[["nothing here"]], data=rows)
    data = csaem.read_data(path, time_unit="hours")
    assert (data.subjects.tolist(), data.time.tolist()) == (["a,b"], HOURS)
    np.testing.assert_array_equal(data.numbers("DV"), [0.1, np.nan, 3])

    path = workbook(path, first=rows, second=[*rows, [None, "c", MOMENTS[0], "=1+1"]])
    with pytest.raises(csaem.DataError, match=r"tables on first and second.*sheet="):
        csaem.read_data(path)
    with pytest.raises(csaem.DataError, match=r"row 7: '=1\+1' in column 'DV'"):
        csaem.read_data(path, sheet="second", time_unit="hours").numbers("DV")
    path.write_bytes(path.read_bytes()[:-99])
    with pytest.raises(csaem.DataError, match="is damaged"):
        csaem.read_data(path)


ROWS = pd.DataFrame(
    {
        "ID": [1, 1, 1, 2, 2, 2],
        "TIME": [0, 1, 2, 0, 1, 2],
        "AMT": [9, None, None, 9, None, None],
        "DV": [None, "5", "BLQ", None, "4", "3"],
        "DVID": [None, 1, 2, None, 2, 2],
        "WT": [50, None, None, 80, None, None],
        "FLAG": [None, 1, None, None, None, None],
    }
)


@pytest.mark.parametrize(
    "condition, kept",
    [
        ("DVID == 1", [0, 1]),
        ("wt > 60", [3, 4, 5]),
        ("FLAG != 1", [0, 2, 3, 4, 5]),
        ('DV != "BLQ"', [0, 1, 3, 4, 5]),
        ("(t < 2)*(ID == 2)", [3, 4]),
        ("TIME > 0", [1, 2, 4, 5]),
    ],
)
def test_where(condition, kept):
    assert csaem.read_data(ROWS, where=condition).frame.index.tolist() == kept


def test_where_spares_events_that_hold_placeholders():
    rows = pd.DataFrame({"ID": 1, "TIME": range(4), "EVID": [1, 2, 0, 0], "DVID": [0, 0, 1, 2]})
    assert csaem.read_data(rows, where="DVID == 1").frame.index.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "options, message",
    [
        ({"where": "WGT > 1"}, "'WGT' is not a column.*Did you mean 'WT'"),
        ({"where": "WT > 1 and ID == 1"}, r"In where: .*\(a\)\*\(b\) for 'and'"),
        ({"where": "WT > 100"}, "No row"),
        ({"where": 'DV == "blq"'}, 'never holds "blq"'),
        ({"amt": "mg"}, "no amt column called mg"),
        ({"evnt": "x"}, "no option 'evnt'"),
        ({"covariates": "last"}, "'previous' or 'next'"),
    ],
)
def test_faulty_options(options, message):
    with pytest.raises(csaem.DataError, match=message):
        csaem.read_data(ROWS, **options)


def test_files_that_unpack_to_too_much(tmp_path):
    rows = b"1,1,1\n" * 10_000_000
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"id,time,y\n" + rows, 6))
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/worksheets/sheet1.xml", rows)
    for name in "a.csv.gz", "a.xlsx":
        with pytest.raises(csaem.DataError, match="unpacks to more than 200 times"):
            csaem.read_data(tmp_path / name)


def test_the_end_of_a_large_file_counts_like_its_start(tmp_path):
    lines = [f"{k // 10},{k % 10},1.5" for k in range(400_000)]
    lines[-1], lines[5] = "39999.5,9,low", ""
    path = tmp_path / "large.csv"
    path.write_text("\n".join(["id,time,y", *lines]))
    data = csaem.read_data(path)
    assert data.subjects[[0, -2, -1]].tolist() == ["0", "39999", "39999.5"]
    with pytest.raises(csaem.DataError, match="line 400001: 'low'"):
        data.numbers("y")
    path.write_text("\n".join(["id,time,y", *lines, "1,2,3,4,5"]))
    with pytest.raises(csaem.DataError, match="line 400002: there are 5 cell"):
        csaem.read_data(path)


def test_too_many_operations():
    noise = " + ".join(f"sin(X{k})*dW{k}" for k in range(40))
    text = "".join(f"dX{k} = {noise};" for k in range(40)) + "observe y ~ Normal(X0, 1)"
    with pytest.raises(csaem.ModelError, match="more than 60,000 operations"):
        csaem.fit(studies.written(text), studies.design(1, [1]).assign(y=1))


def test_too_many_occasions():
    model = studies.written("k ~ Normal(0, 1) per time; observe y ~ Normal(k, 1)")
    with pytest.raises(csaem.ModelError, match="line 1: a subject has 101 occasions"):
        csaem.fit(model, studies.design(1, np.arange(101)).assign(y=1))
