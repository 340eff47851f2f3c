"""Saved fits, checkpoints and exported tables."""

import json
import resource
import signal
import subprocess
import sys
import time
import zipfile

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from studies import EXAMPLES, ROOT, design, model, table, written

import csaem
from csaem.data.rules import Rules

FIRST_FORMAT = ROOT / "tests" / "saved" / "format_1.fit"


@pytest.fixture(scope="module")
def fit():
    return csaem.fit(model("phenobarbital"), EXAMPLES / "phenobarbital.csv", seed=1, starts=2)


def test_a_loaded_fit_does_all_that_the_saved_one_did(fit, tmp_path):
    fit.save(tmp_path / "a.fit")
    loaded = csaem.load(tmp_path / "a.fit")
    assert repr(loaded) == repr(fit)
    for ask in (
        lambda f: f.trace,
        lambda f: f.individuals,
        lambda f: f.data.frame,
        lambda f: f.predict(subjects=[3]),
        lambda f: f.residuals(subjects=[3]),
        lambda f: f.simulate(),
        lambda f: f.bootstrap(2).estimates,
    ):
        pd.testing.assert_frame_equal(ask(loaded), ask(fit), check_dtype=False, check_exact=True)
    loaded.save(tmp_path / "b.fit")
    assert (tmp_path / "a.fit").read_bytes() == (tmp_path / "b.fit").read_bytes()


def test_a_file_of_the_first_format_opens_whole():
    old = csaem.load(FIRST_FORMAT)
    new = csaem.fit(old.model, old.data, seed=old.seed, fixed=old.settings["fixed"])
    assert old.loglik == pytest.approx(-365.91, abs=0.005)
    pd.testing.assert_frame_equal(old.table, new.table, rtol=0.01)
    pd.testing.assert_frame_equal(old.individuals, new.individuals, atol=0.01)
    pd.testing.assert_frame_equal(old.residuals(), new.residuals(), atol=0.05)
    assert old.data.time.tolist() == table("soybean").time.tolist()
    assert len(old.trace) > 1


def test_a_dosing_fit_of_the_first_format_predicts_as_it_did():
    """The values are those of 0.1.0. Today the table would be refused for its covariate, start at
    its first row, and be read as Monolix's."""
    old = csaem.load(FIRST_FORMAT.with_name("format_1_doses.fit"))
    own = old.data.frame.query("ID == 1")
    for found in old.predict(subjects=[1]), old.predict(own), old.predict(csaem.read_data(own)):
        assert found.population.tolist() == pytest.approx([48.43850, 61.73356, 45.32218, 17.97456])
    assert csaem.fit(old.model, old.data, seed=1).loglik == pytest.approx(-73.657, abs=0.02)
    assert csaem.read_data(old.simulate()).rules == old.data.rules


def test_a_file_of_the_second_format_opens_whole():
    old = csaem.load(FIRST_FORMAT.with_name("format_2.fit"))
    assert old.data.covariates == "linear" and len(old.trace) > 1
    assert old.data.rules == Rules(is_from_monolix=True, starts_at_first_row=True)
    found = old.predict(subjects=[1]).population.tolist()
    assert found == pytest.approx([38.52194, 65.45979, 39.28453, 18.16680], rel=1e-4)
    new = csaem.fit(old.model, old.data, seed=old.seed)
    assert [old.loglik, new.loglik] == pytest.approx([-72.78, -72.78], abs=0.02)
    pd.testing.assert_frame_equal(old.table, new.table, rtol=0.01)
    pd.testing.assert_frame_equal(old.individuals, new.individuals, atol=0.01)


def test_a_full_disk_leaves_the_old_file_whole(fit, tmp_path):
    path, limits = tmp_path / "a.fit", resource.getrlimit(resource.RLIMIT_FSIZE)
    path.write_bytes(b"old")
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"a\.fit"):
            fit.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [(x.name, x.read_bytes()) for x in tmp_path.iterdir()] == [("a.fit", b"old")]


def test_truncated_foreign_and_newer_files_are_explained(tmp_path):
    path, content = tmp_path / "a.fit", FIRST_FORMAT.read_bytes()
    for damaged, cause in (content[:-99], "incomplete"), (b"", "not a file"), (b"id,t", "not a"):
        path.write_bytes(damaged)
        with pytest.raises(csaem.DataError, match=cause):
            csaem.load(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("csaem.json", json.dumps({"format": 99, "csaem": "7.0", "kind": "fit"}))
    with pytest.raises(csaem.DataError, match=r"newer csaem \(7\.0\)"):
        csaem.load(path)


@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255))
def test_a_changed_byte_is_noticed_or_harmless(tmp_path_factory, place, change):
    path, content = tmp_path_factory.getbasetemp() / "a.fit", bytearray(FIRST_FORMAT.read_bytes())
    content[int(place * len(content))] ^= change
    path.write_bytes(content)
    try:
        assert repr(csaem.load(path)) == repr(csaem.load(FIRST_FORMAT))
    except csaem.DataError as error:
        assert "a.fit" in str(error)


def test_a_killed_fit_resumes_to_the_same_bits(tmp_path):
    checkpoint, paths = tmp_path / "checkpoint", [tmp_path / "resumed", tmp_path / "alone"]
    inputs = [EXAMPLES / "soybean_logistic.sde", EXAMPLES / "soybean.csv", "--id", "Plot"]
    command = [sys.executable, "-m", "csaem", "fit", *inputs, "--seed", "1", "--out"]
    with subprocess.Popen([*command, paths[0], "--checkpoint", checkpoint]) as first:
        while first.poll() is None and not (
            checkpoint.exists() and checkpoint.stat().st_size > 5000
        ):
            time.sleep(0.002)
        first.kill()
    assert first.returncode == -signal.SIGKILL
    subprocess.run([*command, paths[0], "--checkpoint", checkpoint, "--threads", "1"], check=True)
    subprocess.run([*command, paths[1]], check=True)
    assert paths[0].read_bytes() == paths[1].read_bytes()


def test_a_checkpoint_of_other_work_is_refused_and_kept(tmp_path):
    path, data = tmp_path / "checkpoint", table("ou")
    seed = csaem.fit(model("ou"), data, checkpoint=path).seed
    assert csaem.fit(model("ou"), data, checkpoint=path).seed == seed
    (foreign := tmp_path / "notes").write_text("mine")
    for rows, file in (data[1:], path), (data, foreign):
        with pytest.raises(csaem.DataError, match="not a checkpoint"):
            csaem.fit(model("ou"), rows, checkpoint=file)
    assert foreign.read_text() == "mine"


def test_names_stay_text_in_exported_tables(tmp_path):
    names = ["=1+1", "@x", "-2", "<script>"]
    rows = design(4, [1]).assign(id=names)
    drawn = csaem.simulate(written("s = Positive(1); observe y ~ Normal(0, s)"), rows, seed=1)
    for name in "a.csv", "a.xlsx":
        csaem.write_table(drawn, tmp_path / name)
        assert csaem.read_data(tmp_path / name).subjects.tolist() == names
    assert pd.read_csv(tmp_path / "a.csv").id.tolist() == ["'=1+1", "'@x", "-2", "<script>"]
    cells = openpyxl.load_workbook(tmp_path / "a.xlsx").active["A"]
    assert {cell.data_type for cell in cells} == {"s"}


@pytest.mark.parametrize("name, drawn", [("posterior", "gamma"), ("circular", "mu1_kind=b")])
def test_posteriors_of_the_first_format_open(name, drawn):
    posterior = csaem.load(FIRST_FORMAT.with_suffix(f".{name}"))
    assert posterior.draws[drawn].shape == (2, 10) and len(posterior.shards) == 2
    assert "in 2 shards by lisa" in repr(posterior)
