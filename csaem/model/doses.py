"""Dose lines, and what each makes of a row of the table."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from .expressions import Expr, rewrite

OPTIONS = ("lag", "fraction", "duration", "rate")


@dataclass(frozen=True)
class Dose:
    state: str
    label: str | None  # its cmt
    options: dict[str, Expr]
    line: int


class Intake(NamedTuple):
    """A line's results on the tape."""

    amount: Expr
    lag: Expr
    duration: Expr


def intake(dose: Dose, number: int, time: Expr, idle: Collection[tuple[int, str]]) -> Intake:
    """From the row's `amount`; its `span`, which is the amount over a given rate; its `duration`;
    and whether it is `modelled`, that is, leaves the rate or the duration to the line."""
    graph = time.graph

    def given(name: str) -> Expr:
        return graph.zero if (number, name) in idle else graph.input("dose", number, name)

    options = {k: rewrite(x, {time: graph.input("row time")}.get) for k, x in dose.options.items()}
    fraction = options.get("fraction", graph.one)
    amount = given("amount") * fraction
    own = amount / options["rate"] if "rate" in options else options.get("duration", graph.zero)
    duration = given("modelled").then("where", own, given("span") * fraction + given("duration"))
    if "fraction" in options:  # which may be undefined on rows that give no dose
        amount = given("amount").then("where", amount, 0)
    return Intake(amount, options.get("lag", graph.zero), duration)
