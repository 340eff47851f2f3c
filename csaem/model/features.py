"""What a table asks of a model, as far as that changes how the likelihood is computed."""

from typing import NamedTuple

RESETS = "(resets)"  # stands for a column that changes at each reset


class Features(NamedTuple):
    censored: frozenset[str] = frozenset()  # outputs
    idle: frozenset[tuple[int, str]] = frozenset()  # inputs of dose lines that are always 0
    has_repeats: bool = False  # by ADDL, which keep the covariates of the row that asks for them
    has_steady_state: bool = False
    occasions: tuple[tuple[str, int], ...] = ()  # the most values that a subject has, by column
    interpolated: frozenset[str] = frozenset()  # the model's names for such covariates
    varying: frozenset[str] = frozenset()  # columns that change within a subject, if a hazard asks
    emptied: frozenset[str] = frozenset()  # states that a negative CMT turns off
