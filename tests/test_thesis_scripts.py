"""Every script in examples/thesis runs with --quick."""

import runpy
import sys

import pytest
from matplotlib import image
from studies import EXAMPLES, ROOT

FOLDER = EXAMPLES / "thesis"
SCRIPTS = sorted(path.stem for path in FOLDER.glob("*.py") if path.stem != "common")


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_prints_its_table_and_draws_its_figure(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setattr(sys, "argv", [name, "--quick", "--out", "new/folder"])
    runpy.run_path(str(FOLDER / f"{name}.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert "| ---" in printed
    assert "nan" not in printed

    figures = [s for s in SCRIPTS if s.startswith("figure") and name in (s, "everything")]
    written = sorted(tmp_path.rglob("*.*"))
    assert written == [tmp_path / "new" / "folder" / f"{figure}.png" for figure in figures]
    assert all(image.imread(path).std() > 0 for path in written)


def test_the_docs_show_every_figure():
    page = (ROOT / "docs" / "thesis.md").read_text()
    assert all(f"(figures/{s}.png)" in page for s in SCRIPTS if s.startswith("figure"))
