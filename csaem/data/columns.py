"""Finds columns by name or by role."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from ..runtime.errors import DataError, listing, suggestion

# Each role, by its keyword in `read_data`, and the names that its column is found under.
ROLES = {
    "id": ("ID", "#ID", "@ID", "SUBJECT", "SUBJ", "USUBJID"),
    "time": ("TIME", "T"),
    "date": ("DATE", "DAT1", "DAT2", "DAT3"),
    "dv": ("DV", "OBS"),
    "dvid": ("DVID", "OBSID", "YTYPE"),
    "amt": ("AMT", "AMOUNT"),
    "evid": ("EVID",),
    "mdv": ("MDV",),
    "cmt": ("CMT", "ADM"),
    "rate": ("RATE",),
    "dur": ("DUR", "TINF"),
    "addl": ("ADDL",),
    "ii": ("II",),
    "ss": ("SS",),
    "cens": ("CENS",),
    "limit": ("LIMIT",),
}
MEANINGS = {
    "id": "the subject",
    "time": "the time",
    "dv": "the measurement",
    "dvid": "the label of an output",
    "amt": "the amount of a dose",
    "evid": "the kind of event",
    "mdv": "the mark of a row without a measurement",
    "cmt": "the route of a dose",
    "rate": "the rate of an infusion",
    "dur": "the duration of an infusion",
    "addl": "the number of additional doses",
    "ii": "the interval between doses",
    "ss": "the mark of a steady state",
    "cens": "the mark of a censored value",
    "limit": "the other end of a censored value",
}
_ALSO_PRIMARY = {"id": ("#ID", "@ID", "SUBJECT"), "time": ROLES["date"]}
EMPTY = ("", ".")
MISSING = (*EMPTY, "NA", "na", "Na", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "NULL", "null")

Choice = str | Literal[False] | None  # a column's name, no column, or the usual names
Names = Mapping[str, tuple[str, ...]]


def names_for(chosen: Mapping[str, Choice]) -> Names:
    """The names to look for under each role."""
    names = dict(ROLES)
    for role, choice in chosen.items():
        if role not in ROLES:
            hint = suggestion(role, ROLES) or f" The columns' roles are {listing(ROLES)}."
            raise DataError(f"read_data has no option '{role}'.{hint}")
        if choice is not None:
            names[role] = () if choice is False else (str(choice),)
    return names


def is_primary(role: str, column: str) -> bool:
    """Whether the column's name leaves no doubt of its role."""
    return folded(column) in map(folded, (ROLES[role][0], *_ALSO_PRIMARY.get(role, ())))


def header_marks(names: Names) -> list[set[str]]:
    """What a header may call the subject, and then the time."""
    marks = names["id"], names["time"] + names["date"]
    return [{*map(folded, mark)} for mark in marks if mark]


def folded(name: object) -> str:
    return str(name).strip().casefold()


def find_column(columns: Sequence[str], names: Iterable[str]) -> str | None:
    """The column with the first of these names that any has. Letter case only breaks ties."""
    for name in names:
        matches = [column for column in columns if folded(column) == folded(name)]
        if len(matches) > 1 and matches.count(name) != 1:
            raise DataError(f"The table has {len(matches)} columns called '{name}'. Rename one.")
        if matches:
            return name if name in matches else matches[0]
    return None
