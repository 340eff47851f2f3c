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
MISSING = ("", ".", "NA", "na", "Na", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "NULL", "null")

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
