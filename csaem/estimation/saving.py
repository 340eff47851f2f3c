"""A fit to and from its file."""

from dataclasses import fields

from ..data.table import Data
from ..model.model import Model
from ..runtime.files import FilePath
from ..storage import archive
from ..storage.archive import Tree
from .estimates import Estimates
from .summary import summary

_APART = ("model", "data", "threads")


def save(fit: Estimates, path: FilePath) -> None:
    content = {"model": fit.model.text, "data": fit.data.state(), "fit": _results(fit)}
    archive.write(path, "fit", content)


def _results(fit: Estimates) -> Tree:
    results = {f.name: getattr(fit, f.name) for f in fields(fit) if f.name not in _APART}
    return results | {"others": [_results(other) for other in fit.others]}


def restored_fit(content: Tree) -> Estimates:
    model, data = Model(content["model"]), Data.restored(content["data"])

    def built(results: Tree) -> Estimates:
        results["ranges"] = {name: tuple(ends) for name, ends in results["ranges"].items()}
        results["others"] = [built(other) for other in results["others"]]
        fit = Estimates(model=model, data=data, **results)
        if list(fit.estimates) != list(model.parameters) or not summary(fit):
            raise ValueError("its estimates are not those of its model")
        return fit

    return built(content["fit"])
