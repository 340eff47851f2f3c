"""`csaem.load`: opens saved work of any kind."""

from collections.abc import Callable
from typing import Any

from .bayes.posterior import Posterior
from .circular.directions import CircularPosterior
from .files import FilePath
from .results.fit import Fit
from .results.saving import restored_fit
from .storage import archive
from .storage.archive import Tree

_BUILDERS: dict[str, Callable[[Tree], Fit | Posterior]] = {
    "fit": restored_fit,
    **{kind.kind: kind.restored for kind in (Posterior, CircularPosterior)},
}


def load(path: FilePath) -> Any:
    """Opens the `Fit` or `Posterior` that this version of csaem, or any earlier one, saved."""
    return archive.read(path, _BUILDERS)
