"""What bad input raises, and the wording that its messages share."""

import difflib
from collections.abc import Iterable


class ModelError(ValueError):
    """A fault in a model's text, or in the values given for its parameters."""


class DataError(ValueError):
    """A fault in a table, or a table that does not suit the model."""


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` most likely misspells."""
    by_case = {k.casefold(): k for k in known}
    close = difflib.get_close_matches(name.casefold(), by_case, n=1)
    return by_case[close[0]] if close else None


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing."""
    meant = nearest(name, known)
    return f" Did you mean '{meant}'?" if meant else ""


def listing(names: Iterable[object], most: int = 20) -> str:
    """'a, b and c'."""
    shown = [str(name) for name in names]
    if len(shown) > most:
        shown[most:] = [f"{len(shown) - most} more"]
    return " and ".join([", ".join(shown[:-1]), shown[-1]] if len(shown) > 1 else shown)
