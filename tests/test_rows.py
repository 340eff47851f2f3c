"""Rows that are not data, subjects that are not subjects, quotes, and NA as a level."""

import io

import numpy as np
import pandas as pd
import pytest

import csaem

CLEAN = "ID,TIME,AMT,DV\n1,0,100,.\n1,2,.,7.5\n2,0,100,.\n2,3,.,6\n"
LINES = CLEAN.splitlines()


def read(text, **options):
    return csaem.read_data(io.StringIO(text), **options)


def first_column(name, usual, *rows):
    return "\n".join([f"{name},{LINES[0]}", *rows, *(f"{usual},{x}" for x in LINES[1:])])


def last_column(name, usual, *rows):
    return "\n".join([f"{LINES[0]},{name}", *rows, *(f"{x},{usual}" for x in LINES[1:])])


OTHER_ROWS = {
    "C": (first_column("C", ".", "C,1,1,50,.", "CBLQ,1,1,.,0", "c,x,y,z,"), "3 commented"),
    "C with reasons": (first_column("C", "0", "Cdup,1,1,50,.", "@,1,1,50,."), "2 commented"),
    "COMMENT": (first_column("COMMENT", "Checked", "C,1,1,50,.", "CBLQ,1,1,.,0"), "2 commented"),
    "COMMENT at the end": (last_column("Comment", "CLOTTED", "1,1,50,.,C"), "1 commented"),
    "another first column": (first_column("FLAG", "", "C,1,1,50,.", "@,1,1,5,."), "2 commented"),
    "before a study": (first_column("STUDY", "101", "C101,1,1,50,."), "1 commented"),
    "before a subject": (CLEAN + "@2,4,.,1\n#2,5,.,1\n #3,5,.,1\nC,6,.,1\n", "4 commented"),
    "prose": (CLEAN + 'C late, 5" tube, a, b, c, d\n@ note\n; so, it, was, then\n', "3 commented"),
    "summaries": (CLEAN + "Mean,,,6.75\nSD,,,1\nN,4,2,2\nGrand total,5,200,13\n", "4 summary"),
    "a subject's mean": (CLEAN.replace("7.5\n", "7.5\n1,Mean,.,7.5\n"), "left out: Mean"),
    "a total in front": (first_column("Site", "Lyon", "Total,,5,200,13.5"), "left out: Total"),
    "units": (CLEAN.replace("DV\n", "DV\n(-),[h],mg,10^9/L\n"), "units on line 2"),
    "units in words": (CLEAN.replace("DV\n", "DV\n,hours after dose,mg,\n"), "units on line 2"),
    "a covariate C": (last_column("C", "").replace("100,.,", "100,.,Control"), ""),
    "headers": (CLEAN.replace("2,0,", "id,Time,AMT,DV\n2,0,"), "1 repeated header"),
    "headers with units": (
        CLEAN.replace("2,0,", "ID,TIME,AMT,DV\n2,0,").replace("DV\n", "DV\n,h,mg,mg/L\n"),
        "1 repeated header",
    ),
    "write.csv": ("\n".join(f'"{k or ""}",{x}' for k, x in enumerate(LINES)), ""),
    "write.table": (
        "\n".join([LINES[0], *(f'"{3 * k}",{x}' for k, x in enumerate(LINES[1:]))])
        .replace(",.", ",NA")
        .replace(",", " "),
        "",
    ),
    "unquoted row names": (
        "\n".join([LINES[0], *(f"{k},{x}" for k, x in enumerate(LINES[1:], 1))]).replace(",", "\t"),
        "",
    ),
    "NONMEM": (
        "".join(
            "TABLE NO.  1\n ID TIME AMT DV\n"
            f" {k:.4E} 0.0E+00 1.0E+02 .\n {k:.4E} {t:.4E} . {y:.4E}\n"
            for k, t, y in ((1, 2, 7.5), (2, 3, 6))
        ),
        "1 repeated header",
    ),
    "numpy.savetxt": ("# " + CLEAN.replace(",", " "), ""),
    "a missing first cell": (first_column("WT", "#N/A"), ""),
    "a code fence": (f"```csv\n{CLEAN}```\n", ""),
    "inch marks": (last_column("Needle", '1.5"'), ""),
    "line breaks": (last_column("Note", '"redrawn, late\n# 2, C"'), ""),
}


@pytest.mark.parametrize("form", OTHER_ROWS)
def test_rows_that_are_not_data(form):
    text, note = OTHER_ROWS[form]
    data = read(text)
    assert (data.subjects.tolist(), data.time.tolist()) == ([1, 2], [0, 2, 0, 3])
    np.testing.assert_array_equal(data.numbers("DV"), [np.nan, 7.5, np.nan, 6])
    assert note in " ".join(data.notes) and bool(note) == bool(data.notes)


@pytest.mark.parametrize("form", ["C", "summaries", "units", "headers", "before a study"])
def test_a_data_frame_loses_the_same_rows(form):
    data = csaem.read_data(pd.read_csv(io.StringIO(OTHER_ROWS[form][0]), na_values="."))
    assert (data.subjects.tolist(), data.time.tolist()) == ([1, 2], [0, 2, 0, 3])
    assert data.frame.DV.dtype == float


@pytest.mark.parametrize(
    "labels",
    [
        "C1 C2 P1",
        "A B C",
        "a #7",
        "#1 #2",
        "Max Bella SD",
        "Mean",
        "1 2 3a P4",
        "1.1 1.10",
        "1E3 1000",
    ],
)
def test_subjects_that_only_look_odd(labels):
    data = read("ID,TIME,DV\n" + "".join(f"{x},1,2\n" for x in labels.split()))
    assert data.subjects.tolist() == labels.split() and not data.notes


@pytest.mark.parametrize("ending", ["csv", "xlsx"])
@pytest.mark.parametrize("labels", [["a", "#7", "#a", "@a"], ["1", "2", "#2"], ["=1", "-a"]])
def test_written_subjects_read_back(tmp_path, labels, ending):
    csaem.write_table(pd.DataFrame({"ID": labels, "TIME": 1}), tmp_path / f"a.{ending}")
    assert csaem.read_data(tmp_path / f"a.{ending}", id="ID").subjects.tolist() == labels


@pytest.mark.parametrize(
    "text, message",
    [
        (CLEAN + "2.0,4,.,1", "line 6: '2.0'.*subject '2' in another spelling"),
        (CLEAN + "02,4,.,1", "line 6: '02'.*subject '2'"),
        ("ID,TIME\nab1,1\nAB1,2", "line 3: 'AB1'.*subject 'ab1'"),
        (CLEAN + "C2,4,.,1", "line 6: 'C2'.*where='ID != \"C2\"'.*id='ID'"),
        ("ID,TIME\nS1,1\nS2,1\nCS2,2", "line 4: 'CS2'"),
        (CLEAN + "*2,4,.,1", r"line 6: '\*2'"),
        (CLEAN + "Mittelwert,4,.,1", "line 6: 'Mittelwert'"),
        (CLEAN + "#N/A,4,.,1", "line 6: '#N/A'.*spreadsheet's error"),
        (CLEAN + "ID,TIME,DV,AMT\n3,0,.,100", "line 6: this header differs"),
        (CLEAN + CLEAN, "line 6: the table starts again"),
        (first_column("ARM", "1", "C,3,0,100,."), "line 2: the C in the first column, 'ARM'"),
        (first_column("C", "", "C,1,1,.,1", "X,1,1,.,1"), "line 3: .*another word"),
        (last_column("Note", '"'), "line 2: a quotation mark opens a cell that runs to line 3"),
        (first_column("Note", '"'), "line 2: a quotation mark opens"),
        (last_column("Note", "", '1,0,.,1,"a\nb\nc"', "1,x,.,1,"), "line 5: 'x'"),
        (last_column("Note", "", '1,0,.,1,"a\nb"', "1,1,1,1,1,1,1"), "line 4: there are 7 cell"),
        (last_column("Note", "", '1,0,.,1,"a\nb"', "1,1,1"), "line 4: there are 3 cell"),
        (last_column("Note", "", '1,0,.,1,"a\nb"', '1,1,.,1,"c'), "line 4: .*never closed"),
    ],
)
def test_rows_in_doubt(text, message):
    with pytest.raises(csaem.DataError, match=message):
        read(text)


def test_the_advice_on_a_stray_label_works():
    text = CLEAN + "C2,4,.,1"
    assert len(read(text, where='ID != "C2"').subjects) == 2
    assert read(text, id="ID").subjects.tolist() == ["1", "2", "C2"]


REGIONS = "ID,TIME,DV,Region\n1,0,0,EU\n2,0,0,NA\n3,0,0,US\n"


def means(expression, data):
    model = csaem.Model(f"observe DV ~ Normal({expression}, 1e-9)")
    return csaem.simulate(model, data, seed=1).DV.round(6).tolist()


def test_na_is_a_level_if_the_model_names_it():
    assert means('(Region == "NA") + 2*(Region == "EU")', read(REGIONS)) == [2, 1, 0]
    assert means('Region == "NA"', read("ID,TIME,DV,Region\n1,0,0,NA")) == [1]
    assert read(REGIONS, where='Region == "NA"').subjects.tolist() == [2]
    with pytest.raises(csaem.DataError, match=r"no value for subject 2\. If NA is a level"):
        means('Region == "EU"', read(REGIONS))


def test_na_is_a_level_if_it_is_known_to_be_a_text():
    frame = pd.read_csv(io.StringIO(REGIONS), keep_default_na=False)
    for data in read(REGIONS.replace("NA", '"NA"')), csaem.read_data(frame):
        assert means('Region == "EU"', data) == [1, 0, 0]
        assert '"NA" was read as a level' in data.notes[0]
    assert means('Region == "EU"', frame.assign(ID=[1, 1, 3], TIME=[0, 1, 0])) == [1, 1, 0]
