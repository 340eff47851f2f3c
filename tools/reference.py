"""Writes docs/api.md from the docstrings. Usage: python tools/reference.py"""

import inspect
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from types import ModuleType

import csaem
from csaem.circular import plots

PAGE = Path(__file__).resolve().parents[1] / "docs" / "api.md"
MODULES = [csaem, csaem.plots, csaem.circular, plots, csaem.samplers, csaem.ou]
INTERNAL = {"empty_path", "sweep", "system_for", "estimate", "of"}
HEAD = """# API reference

`python tools/reference.py` writes this page from the docstrings.
"""


def signature(function: object, *, is_method: bool = False) -> str:
    parameters = list(inspect.signature(function).parameters.values())[is_method:]
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def prose(thing: object) -> str:
    """Each line of the form `argument: meaning` begins an item of a list."""
    lines = []
    for line in inspect.cleandoc(thing.__doc__ or "").splitlines():
        names, colon, meaning = line.partition(": ")
        is_argument = colon and all(name.isidentifier() for name in names.split(", "))
        lines.append(f"- `{names}`: {meaning}" if is_argument else line.replace("    ", "  "))
    return "\n".join(lines)


def members(kind: type) -> Iterator[str]:
    """Those with a docstring, its bases' included."""
    names = [] if kind is csaem.Data else dir(kind)  # whose methods serve the binding
    for name in sorted(name for name in names if name[0] != "_" and name not in INTERNAL):
        member = inspect.getattr_static(kind, name)
        if isinstance(member, property | cached_property) and member.__doc__:
            yield f"**`.{name}`**\n{prose(member)}"
        elif inspect.isfunction(function := getattr(member, "__func__", member)) and (
            function.__doc__ and function.__module__.startswith("csaem")
        ):
            yield f"**`.{name}{signature(function, is_method=True)}`**\n{prose(function)}"


def entries(module: ModuleType) -> Iterator[str]:
    own = (n for n, x in vars(module).items() if getattr(x, "__module__", "") == module.__name__)
    names = getattr(module, "__all__", None) or [n for n in own if not n.startswith("_")]
    for name in sorted(names, key=lambda name: (name[0].isupper(), name)):
        if inspect.ismodule(thing := getattr(module, name)):
            continue
        is_result = inspect.isclass(thing) and thing.__name__ not in CONSTRUCTED
        yield f"### `{name}`" if is_result else f"### `{name}`\n\n`{name}{signature(thing)}`"
        yield prose(thing)
        if is_result and (fields := getattr(thing, "__match_args__", ())):
            yield f"Attributes: {', '.join(f'`{field}`' for field in fields)}."
        yield from members(thing) if inspect.isclass(thing) else ()


# The classes that users make themselves; the others are results.
CONSTRUCTED = (
    "Laplace Model ParticleFilter ProjectedNormal Quadrature "
    "RandomWalk Recipe SaemDa SaemMcmc SaemPmcmc"
)
CONSTRUCTED = {*CONSTRUCTED.split(), "projected_normal"}


def page() -> str:
    parts = [HEAD.rstrip()]
    for module in MODULES:
        parts += [f"## {module.__name__}", *entries(module)]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
