import subprocess
import sys

import pytest
from studies import EXAMPLES

from csaem.cli import main

SOYBEAN = ["fit", str(EXAMPLES / "soybean.sde"), str(EXAMPLES / "soybean.csv"), "--seed", "1"]


@pytest.mark.parametrize(
    "options, status, shown",
    [
        (["--id", "Plot"], 0, "log-likelihood -365.91"),
        (
            ["--id", "plot", "--fixed", "gamma=0", "--start", "rate=0.1"],
            0,
            "log-likelihood -399.62",
        ),
        (["--id", "Plot", "--max-iterations", "1"], 1, "Not converged"),
    ],
)
def test_a_fit_is_printed(capsys, options, status, shown):
    assert main([*SOYBEAN, *options]) == status
    assert shown in capsys.readouterr().out


@pytest.mark.parametrize(
    "options, shown",
    [
        ([], "no subject column"),
        (["--id", "Plot", "--fixed", "gama=0"], "'gamma'"),
        (["--starts", "x"], "whole number"),
    ],
)
def test_bad_input_gets_a_message_and_no_traceback(options, shown):
    run = subprocess.run(
        [sys.executable, "-m", "csaem", *SOYBEAN, *options], capture_output=True, text=True
    )
    assert (run.returncode, run.stdout) == (2, "")
    assert shown in run.stderr
    assert "Traceback" not in run.stderr
