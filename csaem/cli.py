"""The `csaem` command."""

import argparse
import sys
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
    except MemoryError:
        print("csaem: there is not enough memory for this model and table.", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("csaem: interrupted.", file=sys.stderr)
        return INTERRUPTED


def _fit(arguments: argparse.Namespace) -> int:
    model = csaem.Model.from_file(arguments.model)
    data = csaem.read_data(
        arguments.data, id=arguments.id, time=arguments.time, decimal=arguments.decimal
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
        **{name: value for name, value in options.items() if value is not None},
    )
    print(fit)
    return CONVERGED if fit.converged else NOT_CONVERGED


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
    fit.add_argument("model", metavar="MODEL", help="a model file")
    fit.add_argument("data", metavar="DATA", help="a delimited text file, which may be gzipped")
    subjects = fit.add_mutually_exclusive_group()
    subjects.add_argument("--id", metavar="COLUMN", help="the subject column")
    subjects.add_argument(
        "--single", dest="id", action="store_const", const=False, help="the data are one series"
    )
    fit.add_argument("--time", metavar="COLUMN", help="the time column")
    fit.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ','")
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
    return parser
