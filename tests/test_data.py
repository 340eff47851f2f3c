"""Ordinary files give the clean file's result; faulty ones name the line and the cause."""

import gzip

import numpy as np
import pandas as pd
import pytest

import csaem

MODEL = csaem.Model("dX = (WT - X)*dt + dW\nobserve y ~ Normal(X, 0.5)")
CLEAN = "id,time,WT,y\nÅ1,0.5,1.25,0.4\nÅ1,1.5,1.25,\nÅ1,2,1.25,-1.75\nNA,1,2.5,3\n"
FRAME = pd.DataFrame(
    {
        "id": ["Å1"] * 3 + ["NA"],
        "time": [0.5, 1.5, 2, 1],
        "WT": [1.25] * 3 + [2.5],
        "y": [0.4, np.nan, -1.75, 3],
    }
)
DOTTED = CLEAN.replace(",\n", ",.\n")
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")

FILES = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": "  " + DOTTED.replace(",", "   ").replace("\n", " \n  "),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": '"' + EUROPEAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "both decimal marks": EUROPEAN.replace("1,25", "1.25"),
    "spaces": DOTTED.replace(",", " , "),
    "letter case": CLEAN.replace("id,time,WT,y", "Subject,TIME,wt,Y"),
    "nonmem names": CLEAN.replace("id,time,WT,y", "#ID,TIME,WT,DV"),
    "title": "Subject weight over time\nexported 2024, by hand\n\n" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "commented rows": CLEAN.replace("NA,", "#Å1,3,1.25,99\n# an outlier\nNA,"),
    "units": CLEAN.replace("y\n", "y\n,h,kg,mg\n"),
    "units with a dash": CLEAN.replace("y\n", "y\n-,h,kg,mg\n"),
    "spare separators": CLEAN.replace("\n", ",\n"),
    "missing as NA": CLEAN.replace(",\n", ",NA\n"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "unsorted": "id,time,WT,y\nÅ1,2,,-1.75\nNA,1,2.5,3\nÅ1,0.5,1.25,0.4\n",
    "mdv and comments": "C,id,time,WT,y,MDV\nC,x,note,,,\n.,Å1,0.5,1.25,0.4,0\n.,Å1,1.5,1.25,0,1\n"
    ".,Å1,2,1.25,-1.75,0\n.,NA,1,2.5,3,0\n",
}


def saved(tmp_path, content, name="data.csv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


@pytest.mark.parametrize("form", FILES)
def test_ordinary_files(tmp_path, form):
    data = csaem.read_data(saved(tmp_path, FILES[form]))
    assert data.subjects.tolist() == ["Å1", "NA"]
    assert csaem.loglik(MODEL, data).value == pytest.approx(
        csaem.loglik(MODEL, FRAME).value, abs=1e-12
    )


def test_gzip_indexed_and_nullable_tables(tmp_path):
    packed = saved(tmp_path, gzip.compress(CLEAN.encode()), "data.csv.gz")
    for source in (
        packed,
        FRAME.set_index(["id", "time"]),
        FRAME.convert_dtypes(),
        FRAME.astype({"id": "category"}),
    ):
        assert csaem.loglik(MODEL, source).value == csaem.loglik(MODEL, FRAME).value


def test_subjects_are_kept_as_typed(tmp_path):
    data = csaem.read_data(saved(tmp_path, "id,t\n01,1\n2,1\n3.0,1\n4.1,1\n4.10,1"))
    assert data.subjects.tolist() == ["01", "2", "3.0", "4.1", "4.10"]
    assert csaem.read_data(saved(tmp_path, "id,t\n12,1\n3,1")).subjects.tolist() == [12, 3]


def test_a_number_that_reads_either_way_needs_the_decimal_mark(tmp_path):
    path = saved(tmp_path, "id\ttime\ty\n1\t1,250\t3\n")
    with pytest.raises(csaem.DataError, match=r"line 2: '1,250'.*decimal=','"):
        csaem.read_data(path)
    assert csaem.read_data(path, decimal=",").time.tolist() == [1.25]


@pytest.mark.parametrize(
    "content, message",
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("id,time,WT,y\n", "no rows of data"),
        (b"PK\x03\x04\x00\x00\x01", "not a text file"),
        (CLEAN.replace("id", "plot"), "no subject column.*plot, time, WT and y.*id="),
        (CLEAN.replace("time", "day"), "no time column.*time="),
        (CLEAN.replace(",y", ",yy"), "line 2: the data have no column 'y'. Did you mean 'yy'"),
        (CLEAN.replace("WT", "WGT"), "line 1: 'WT' is neither.*Did you mean 'WGT'"),
        (CLEAN.replace("WT,y", "WT,Time"), "2 columns called 'TIME'"),
        ("id,time,WT,y,y\n1,1,1,1,2", "2 columns called 'y'"),
        (
            "Title\n\n" + CLEAN.replace("-1.75", "oops"),
            "line 6: 'oops' in column 'y' is not a number",
        ),
        (CLEAN.replace("0.4", "<LOQ"), "line 2: '<LOQ'.*censored.*CENS"),
        (CLEAN.replace("0.4", "inf"), "line 2: .*infinite"),
        (CLEAN.replace("0.5", "2024-01-02"), "line 2: .*dates"),
        (CLEAN.replace("1.5,", ","), "line 3: the time is missing"),
        (CLEAN.replace("NA", ""), "line 5: the subject is missing"),
        (CLEAN.replace("0.5", "-1"), "line 2: .*before the model's start.*first"),
        (CLEAN.replace("2.5", ""), "'WT' has no value for subject NA"),
        (CLEAN.replace("0.4", "0,4"), "line 2: there are 5 cell.s., but the header has 4"),
        (CLEAN.replace("-1.75", "1,2,3"), "line 4: there are 6 cell"),
        (CLEAN.replace("2,1.25,", "2,"), "line 4: there are 3 cell"),
        (CLEAN.replace("NA,1,2.5,3", ",h,kg,mg"), "line 5: the subject is missing"),
        (CLEAN.replace("0.5,1.25,0.4", "predose,,BLQ"), "line 2: 'predose'.*not a number"),
        (CLEAN.replace(",", " "), "line 3: there are 3 cell"),
        (CLEAN.replace("NA", '"NA'), "line 5: a quotation mark"),
        (EUROPEAN.replace("-1,75", "1.750"), "line 4: '1.750'"),
        ("id,time,WT,y\n1,1,1,\n", "holds no measurements"),
        (
            "id,time,WT,y,AMT\n1,0,1,0,100\n1,1,1,1,0\n",
            "line 2: the model has no use for this dose",
        ),
        ("id,time,WT,y,DVID\n1,1,1,1,1\n1,2,1,1,2\n", "labelled as y.*'DVID' has 1 and 2"),
    ],
)
def test_faulty_files(tmp_path, content, message):
    with pytest.raises(csaem.DataError, match=message):
        csaem.fit(MODEL, saved(tmp_path, content))


def test_a_missing_file():
    with pytest.raises(csaem.DataError, match=r"Cannot read nowhere\.csv: No such file"):
        csaem.read_data("nowhere.csv")


@pytest.mark.parametrize(
    "text, message",
    [
        ("observe y ~ LogNormal(0, 1)", "row 2: .*must be positive"),
        (
            "observe y ~ Normal(t - 2, (t - 2)^2)",
            "row 2: .*SD is not a positive number.*add a constant",
        ),
        ("observe y ~ Normal(log(1.7 - t), 1)", "row 2: .*its mean is nan"),
        ("X(first) = 0\ndX = dW\nobserve y = X", "row 0: .*already known to be 0"),
        ('observe y ~ Normal(id == "B", 1)', 'line 1: .*never holds "B". It holds Å1'),
    ],
)
def test_data_that_the_model_cannot_have_made(text, message):
    with pytest.raises(csaem.DataError, match=message):
        csaem.fit(csaem.Model(text), FRAME)


def test_a_start_from_a_missing_first_measurement_is_refused():
    model = csaem.Model("X(first) = y\ndX = dW\nobserve y = X")
    with pytest.raises(csaem.DataError, match="row 1: the start is taken from column 'y'"):
        csaem.loglik(model, FRAME.iloc[1:])


def test_a_column_c_with_several_letters_is_not_a_comment():
    assert len(csaem.read_data(FRAME.assign(C=list("ABCC"))).frame) == 4


def test_the_summary_tells_of_choices_made_in_reading(tmp_path):
    path = saved(tmp_path, "ID,Subject,time,WT,DV\n1,1,1,1,1\n#2,1,1,1,1\n")
    shown = str(csaem.fit(csaem.Model(MODEL.text + "\nX0 = WT"), path))
    for note in "1 commented row", "column ID", "DV was read", "X0 (model line 3) is defined":
        assert note in shown
