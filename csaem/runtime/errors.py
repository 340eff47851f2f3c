"""What bad input raises, and the wording that its messages share."""

import difflib
from collections import Counter
from collections.abc import Iterable


class ModelError(ValueError):
    """A fault in a model's text, or in the values given for its parameters."""


class DataError(ValueError):
    """A fault in a table, or a table that does not suit the model."""


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` most likely misspells."""
    by_case = {k.casefold(): k for k in known}
    typed = name.casefold()
    close = difflib.get_close_matches(typed, by_case)
    return next((by_case[word] for word in close if _is_slip(typed, word)), None)


def _is_slip(typed: str, word: str) -> bool:
    """Letters that are added, dropped or swapped are a slip. Other letters make another word, as
    lag is to log, unless most of a long word is left."""
    ours, theirs = Counter(typed), Counter(word)
    return (
        ours <= theirs or theirs <= ours or difflib.SequenceMatcher(None, typed, word).ratio() > 0.7
    )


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
