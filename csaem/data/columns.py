"""Finds columns by name or by role."""

from collections.abc import Iterable, Sequence

from ..errors import DataError

SUBJECT = ("ID", "#ID", "@ID", "SUBJECT", "SUBJ", "USUBJID")
TIME = ("TIME", "T")
MEASUREMENT = ("DV", "OBS")
MISSING = ("", ".", "NA", "na", "Na", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "NULL", "null")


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
