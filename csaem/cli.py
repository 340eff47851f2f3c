"""The `csaem` command."""

import argparse
import os
import sys
import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress

import csaem

CONVERGED, NOT_CONVERGED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        return arguments.run(arguments)
    except (csaem.ModelError, csaem.DataError) as error:
        print(f"csaem: {error}", file=sys.stderr)
        return BAD_INPUT
    except OSError as error:
        print(
            f"csaem: Cannot write {error.filename or 'the file'}: {error.strerror}.",
            file=sys.stderr,
        )
        return BAD_INPUT
    except MemoryError:
        print("csaem: there is not enough memory for this model and table.", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("csaem: interrupted.", file=sys.stderr)
        return INTERRUPTED


def _data(arguments: argparse.Namespace) -> "csaem.Data":
    names = ("where", "covariates", "time_unit", "day_first", "decimal", "sheet", "id", "time")
    options = {name: getattr(arguments, name) for name in names} | dict(arguments.column)
    return csaem.read_data(arguments.data, **options)


def _check(arguments: argparse.Namespace) -> int:
    print(csaem.check(csaem.Model.from_file(arguments.model), _data(arguments)))
    return 0


def _new(arguments: argparse.Namespace) -> int:
    from .model.builtin import builtin_names, builtin_text

    if arguments.name is None:
        print("\n".join(builtin_names()))
        return 0
    text = builtin_text(arguments.name.removesuffix(".sde"))
    path = arguments.out or arguments.name.removesuffix(".sde") + ".sde"
    with open(path, "x", encoding="utf-8") as file:
        file.write(text)
    print(f"Wrote {path}")
    return 0


def _fit(arguments: argparse.Namespace) -> int:
    model, data = csaem.Model.from_file(arguments.model), _data(arguments)
    _require_writable(
        [arguments.model, arguments.data], arguments.out, arguments.report, arguments.checkpoint
    )
    options = {name: getattr(arguments, name) for name in ("max_iterations", "precision")}
    fit = csaem.fit(
        model,
        data,
        seed=arguments.seed,
        start=dict(arguments.start),
        fixed=dict(arguments.fixed),
        starts=arguments.starts,
        threads=arguments.threads,
        checkpoint=arguments.checkpoint,
        **{name: value for name, value in options.items() if value is not None},
    )
    print(fit, flush=True)
    if arguments.out:
        fit.save(arguments.out)
    if arguments.report:
        fit.report(arguments.report)
    return CONVERGED if fit.converged else NOT_CONVERGED


def _simulate(arguments: argparse.Namespace) -> int:
    from .storage.tables import csv_text

    _require_writable([arguments.model, arguments.data], arguments.out)
    if zipfile.is_zipfile(arguments.model):
        fit = csaem.load(arguments.model)
        model, values = fit.model, fit.estimates | fit.at_zero
    else:
        model, values = csaem.Model.from_file(arguments.model), {}
    options = {name: getattr(arguments, name) for name in ("seed", "hidden", "censor")}
    table = csaem.simulate(model, _data(arguments), values | dict(arguments.set), **options)
    if arguments.out:
        csaem.write_table(table, arguments.out)
    else:
        print(csv_text(table).replace("\r\n", "\n"), end="")
    return 0


def _report(arguments: argparse.Namespace) -> int:
    path = arguments.out or os.path.splitext(arguments.fit)[0] + ".html"
    _require_writable([arguments.fit], path)
    csaem.load(arguments.fit).report(path)
    print(f"Wrote {path}")
    return 0


def _compare(arguments: argparse.Namespace) -> int:
    print(csaem.compare({path: csaem.load(path) for path in arguments.fits}))
    return 0


def _require_writable(inputs: list[str], *paths: str | None) -> None:
    """Before the work, so that none is lost."""
    taken = [os.path.realpath(path) for path in inputs]
    for path in filter(None, paths):
        target = os.path.realpath(path)
        if target in taken:
            raise OSError(None, "this command also reads or writes it as another file", path)
        if os.path.isdir(target) or not os.access(os.path.dirname(target), os.W_OK):
            raise OSError(None, "it is a folder, or its folder is missing or read-only", path)
        taken.append(target)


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
    command.add_argument("data", metavar="DATA", help="delimited text, perhaps gzipped, or .xlsx")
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
        choices=["previous", "next"],
        help="which value holds between two rows; NONMEM takes the next",
    )
    table.add_argument("--time-unit", metavar="UNIT", help="for dates and clock times, as hours")
    order = table.add_mutually_exclusive_group()
    for option, value in ("--day-first", True), ("--month-first", False):
        order.add_argument(
            option, dest="day_first", action="store_const", const=value, help="in dates"
        )
    table.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ','")
    table.add_argument("--sheet", metavar="NAME", help="of a workbook")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="csaem",
        description="Fit stochastic differential equations to repeated measurements.",
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    fit = commands.add_parser(
        "fit",
        help="find the maximum-likelihood estimates",
        description="Fit a model and print the result.",
        epilog="Exits with 0 if the fit converged, 1 if it did not, and 2 on bad input.",
    )
    fit.set_defaults(run=_fit)
    _add_inputs(fit)
    fit.add_argument("--seed", type=_at_least(0), metavar="N", help="makes the fit repeatable")
    for option, purpose in ("--start", "start a parameter at"), ("--fixed", "hold a parameter at"):
        fit.add_argument(
            option,
            type=_assignment,
            action="append",
            default=[],
            metavar="NAME=VALUE",
            help=f"{purpose} a value; may be repeated",
        )
    fit.add_argument(
        "--starts", type=_at_least(1), default=1, metavar="N", help="search from N starts"
    )
    fit.add_argument("--precision", type=_positive, metavar="X", help="divide the errors by X")
    fit.add_argument("--max-iterations", type=_at_least(0), metavar="N", help="limit the work")
    fit.add_argument("--threads", type=_at_least(1), metavar="N", help="default: one per core")
    fit.add_argument("--out", metavar="FILE", help="save the fit")
    fit.add_argument("--report", metavar="FILE", help="write an HTML report")
    fit.add_argument("--checkpoint", metavar="FILE", help="resume from here, if killed")
    simulate = commands.add_parser(
        "simulate",
        help="draw new data on a table's design",
        description="Draw new data. MODEL may also be a saved fit, whose estimates are then used.",
    )
    simulate.set_defaults(run=_simulate)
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
    report = commands.add_parser("report", help="write a saved fit's HTML report")
    report.set_defaults(run=_report)
    report.add_argument("fit", metavar="FIT", help="a saved fit")
    report.add_argument("--out", metavar="FILE", help="by default its name, ending in .html")
    compare = commands.add_parser("compare", help="compare saved fits of the same data")
    compare.set_defaults(run=_compare)
    compare.add_argument("fits", metavar="FIT", nargs="+", help="two or more saved fits")
    check = commands.add_parser(
        "check",
        help="show how a model and a table are understood, without fitting",
        description="Validate a model and a table, and show how they are understood.",
    )
    check.set_defaults(run=_check)
    _add_inputs(check)
    new = commands.add_parser(
        "new",
        help="write a ready-made model to start from",
        description="Write a ready-made model as NAME.sde. An existing file is never replaced.",
    )
    new.set_defaults(run=_new)
    new.add_argument("name", metavar="NAME", nargs="?", help="without one, the names are listed")
    new.add_argument("--out", metavar="FILE", help="where to write it instead")
    return parser
