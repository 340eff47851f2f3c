"""The ready-made models: the .sde files beside this one."""

from importlib.resources import files

from ...runtime.errors import ModelError, listing, suggestion


def builtin_names() -> list[str]:
    names = [path.name for path in files(__name__).iterdir()]
    return sorted(name.removesuffix(".sde") for name in names if name.endswith(".sde"))


def builtin_text(name: str) -> str:
    if name not in (names := builtin_names()):
        hint = f"{suggestion(str(name), names)} There are {listing(names)}."
        raise ModelError(f"No ready-made model is called '{name}'.{hint}")
    return files(__name__).joinpath(f"{name}.sde").read_text("utf-8")
