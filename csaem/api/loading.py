"""`csaem.load`: opens saved work of any kind."""

from collections.abc import Callable
from typing import Any

from ..bayes.posterior import Posterior
from ..circular.directions import CircularPosterior
from ..estimation.saving import restored_fit
from ..runtime.files import FilePath
from ..storage import archive
from ..storage.archive import Tree
from .fit import Fit

_BUILDERS: dict[str, Callable[[Tree], Fit | Posterior]] = {
    "fit": lambda content: Fit.of(restored_fit(content)),
    **{kind.kind: kind.restored for kind in (Posterior, CircularPosterior)},
}


def load(path: FilePath) -> Any:
    """Opens the `Fit` or `Posterior` that this version of csaem, or any earlier one, saved."""
    return archive.read(path, _BUILDERS)
