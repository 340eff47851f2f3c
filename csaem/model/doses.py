"""Dose lines, and what each makes of a row of the table."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from .families.distributions import within
from .features import Features
from .symbolic.expressions import Expr, rewrite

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


def intake(dose: Dose, number: int, time: Expr, features: Features) -> Intake:
    """From the row's `amount`; its `span`, which is the amount over a given rate; its `duration`;
    and whether it is `modelled`, that is, leaves the rate or the duration to the line. An `endless`
    infusion has no lag, and its amount is for a rate of 1 if that is modelled. It may arrive
    `whole`."""
    graph = time.graph

    def given(name: str) -> Expr:
        return graph.zero if (number, name) in features.idle else graph.input("dose", number, name)

    def on_the_row(x: Expr) -> Expr | None:
        """A repeated dose is like the one that it repeats, whatever rows have come between."""
        match x.label:
            case ("column" | "level", *_) if features.has_repeats:
                return graph.input("as prescribed", x)
        return graph.input("row time") if x is time else None

    if given("amount") is graph.zero:
        return Intake(graph.zero, graph.zero, graph.zero)
    options = {key: rewrite(x, on_the_row) for key, x in dose.options.items()}
    fraction = given("whole").then("where", 1, options.get("fraction", graph.one))
    amount, is_endless = given("amount") * fraction, given("endless")
    own = amount / options["rate"] if "rate" in options else options.get("duration", graph.zero)
    if "rate" in options:
        amount *= (is_endless * given("modelled")).then("where", options["rate"], 1)
    duration = (given("modelled") * (1 - is_endless)).then(
        "where", within(own, 0, math.inf), given("span") * fraction + given("duration")
    )
    lag = is_endless.then("where", 0, within(options.get("lag", graph.zero), 0, math.inf))
    if "fraction" in options:  # which may be undefined on rows that give no dose
        amount = given("amount").then("where", amount, 0)
    return Intake(amount, lag, duration)
