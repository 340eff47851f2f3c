"""The command's arguments."""

import argparse
from collections.abc import Callable
from contextlib import suppress

from . import commands


def _at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"'{text}' is not a whole number of at least {least}")
        return int(text)

    return whole_number


def _positive(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < float("inf"):
            return float(text)
    raise argparse.ArgumentTypeError(f"'{text}' is not a positive number")


def _assignment(text: str) -> tuple[str, float]:
    name, _, value = text.partition("=")
    try:
        return name.strip(), float(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not of the form NAME=NUMBER") from None


def _column(text: str) -> tuple[str, str | bool]:
    role, equals, name = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"'{text}' is not of the form ROLE=COLUMN")
    return role.strip().lower(), name.strip() or False


def _add_inputs(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", metavar="MODEL", help="a model file")
    command.add_argument(
        "data", metavar="DATA", help="delimited text (or .gz), .xlsx, .parquet, .xpt or .sas7bdat"
    )
    table = command.add_argument_group("reading the table")
    subjects = table.add_mutually_exclusive_group()
    subjects.add_argument("--id", metavar="COLUMN", help="the subject column")
    subjects.add_argument(
        "--single", dest="id", action="store_const", const=False, help="the data are one series"
    )
    table.add_argument("--time", metavar="COLUMN", help="the time column")
    table.add_argument(
        "--column",
        type=_column,
        action="append",
        default=[],
        metavar="ROLE=COLUMN",
        help="any other role's column, as in amt=Dosis; amt= says there is none; may be repeated",
    )
    table.add_argument("--where", metavar="CONDITION", help="keep only the rows that meet it")
    table.add_argument(
        "--covariates",
        choices=["previous", "next", "linear"],
        help="which value holds between two rows; Monolix takes the previous, and NONMEM the next",
    )
    table.add_argument("--time-unit", metavar="UNIT", help="for dates and clock times, as hours")
    order = table.add_mutually_exclusive_group()
    for option, value in ("--day-first", True), ("--month-first", False):
        order.add_argument(
            option, dest="day_first", action="store_const", const=value, help="in dates"
        )
    table.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ','")
    table.add_argument("--sheet", metavar="NAME", help="of a workbook")


def _add_settings(command: argparse.ArgumentParser) -> None:
    command.add_argument("--seed", type=_at_least(0), metavar="N", help="makes it repeatable")
    for option, purpose in ("--start", "start a parameter at"), ("--fixed", "hold a parameter at"):
        command.add_argument(
            option,
            type=_assignment,
            action="append",
            default=[],
            metavar="NAME=VALUE",
            help=f"{purpose} a value; may be repeated",
        )
    command.add_argument("--threads", type=_at_least(1), metavar="N", help="default: one per core")


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="csaem",
        description="Fit stochastic differential equations to repeated measurements.",
    )
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    fit = subparsers.add_parser(
        "fit",
        help="find the maximum-likelihood estimates",
        description="Fit a model and print the result.",
        epilog="Exits with 0 if the fit converged, 1 if it did not, and 2 on bad input.",
    )
    fit.set_defaults(run=commands.fit)
    _add_inputs(fit)
    _add_settings(fit)
    fit.add_argument(
        "--starts", type=_at_least(1), metavar="N", help="take the highest of N starts"
    )
    kind = fit.add_mutually_exclusive_group()
    kind.add_argument("--laplace", action="store_true", help="a quick, approximate fit")
    kind.add_argument("--precision", type=_positive, metavar="X", help="divide the errors by X")
    fit.add_argument("--max-iterations", type=_at_least(0), metavar="N", help="limit the work")
    fit.add_argument("--out", metavar="FILE", help="save the fit")
    fit.add_argument("--report", metavar="FILE", help="write an HTML report")
    fit.add_argument("--checkpoint", metavar="FILE", help="resume from here, if killed")
    sample = subparsers.add_parser(
        "sample",
        help="draw from the posterior",
        description="Sample the posterior under the model's prior lines, and print a summary.",
        epilog="Exits with 0 if the chains converged, 1 if they did not, and 2 on bad input.",
    )
    sample.set_defaults(run=commands.sample)
    _add_inputs(sample)
    _add_settings(sample)
    sample.add_argument(
        "--draws", type=_at_least(1), metavar="N", help="for each chain; up to 2,000"
    )
    sample.add_argument("--chains", type=_at_least(1), metavar="N", help="by default 4")
    sample.add_argument("--shards", type=_at_least(1), metavar="N", help="split the subjects")
    sample.add_argument("--combine", choices=["consensus", "lisa"], help="how to join the shards")
    sample.add_argument("--out", metavar="FILE", help="save the posterior")
    sample.add_argument("--table", metavar="FILE", help="write the draws as CSV or .xlsx")
    simulate = subparsers.add_parser(
        "simulate",
        help="draw new data on a table's design",
        description="Draw new data. MODEL may also be a saved fit, whose estimates are then used.",
    )
    simulate.set_defaults(run=commands.simulate)
    _add_inputs(simulate)
    simulate.add_argument(
        "--set",
        type=_assignment,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="give a parameter a value; may be repeated",
    )
    simulate.add_argument("--seed", type=_at_least(0), metavar="N", help="makes it repeatable")
    simulate.add_argument("--hidden", action="store_true", help="add the states and effects")
    simulate.add_argument("--censor", action="store_true", help="at the table's own limits")
    simulate.add_argument("--out", metavar="FILE", help="CSV or .xlsx; by default CSV is printed")
    report = subparsers.add_parser("report", help="write a saved fit's HTML report")
    report.set_defaults(run=commands.report)
    report.add_argument("fit", metavar="FIT", help="a saved fit")
    report.add_argument("--out", metavar="FILE", help="by default its name, ending in .html")
    compare = subparsers.add_parser("compare", help="compare saved fits of the same data")
    compare.set_defaults(run=commands.compare)
    compare.add_argument("fits", metavar="FIT", nargs="+", help="two or more saved fits")
    check = subparsers.add_parser(
        "check",
        help="show how a model and a table are understood, without fitting",
        description="Validate a model and a table, and show how they are understood.",
    )
    check.set_defaults(run=commands.check)
    _add_inputs(check)
    new = subparsers.add_parser(
        "new",
        help="write a ready-made model to start from",
        description="Write a ready-made model as NAME.sde. An existing file is never replaced.",
    )
    new.set_defaults(run=commands.new)
    new.add_argument("name", metavar="NAME", nargs="?", help="without one, the names are listed")
    new.add_argument("--out", metavar="FILE", help="where to write it instead")
    return parser
