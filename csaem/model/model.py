"""The public face of a model."""

from contextlib import suppress
from numbers import Real
from typing import Self

from ..runtime.errors import ModelError
from ..runtime.files import FilePath, read_text
from .builtin import builtin_text
from .equations import Equations
from .features import Features
from .parameters import Values
from .structure import System, system_of
from .symbolic.program import Motion


class Model:
    """A model in csaem's language, checked when it is made.

    The text is parsed against a list of allowed forms, and never run as Python.
    """

    def __init__(self, text: str) -> None:
        if not isinstance(text, str) or (text.endswith(".sde") and "\n" not in text):
            raise ModelError("Model() takes a model's text. For a file, use Model.from_file().")
        self.text = text
        self.equations = Equations(text)
        self._systems: dict[tuple[Features, bool], System] = {}

    @classmethod
    def from_file(cls, path: FilePath) -> Self:
        """Reads the model from a text file."""
        return cls(read_text(path, ModelError, most=2**20))

    @classmethod
    def builtin(cls, name: str) -> Self:
        """One of the ready-made models, such as "one_compartment_oral". See its `text`."""
        return cls(builtin_text(name))

    @property
    def parameters(self) -> dict[str, float]:
        """The population parameters, with their declared starting values."""
        return {p.name: p.start for p in self.equations.parameters}

    def system_for(
        self, features: Features, held: Values | None = None, *, impute: bool = False
    ) -> System:
        """For a table with the features, and parameters that are held at the values. Noise that
        they put at 0 is left out, if what remains needs no particles."""
        if (key := (features, impute)) not in self._systems:
            self._systems[key] = system_of(self.equations, features, impute=impute)
        held = dict(held.items()) if held is not None and hasattr(held, "items") else {}
        symbols = zip(self.parameters, self.equations.parameter_symbols)
        zeros = [x for name, x in symbols if isinstance(held.get(name), Real) and held[name] == 0]
        system = self._systems[key]
        if zeros and (system.needs_particles or system.motion is Motion.STEPPED):
            with suppress(ModelError):  # such as an exact measurement with no noise left
                if not (quiet := system_of(self.equations, features, zeros=zeros)).needs_particles:
                    return quiet
        return system

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self.text,)

    def __repr__(self) -> str:
        equations = self.equations
        parts = {
            "parameters": list(self.parameters),
            "effects": [effect.name for effect in equations.effects],
            "states": [state.name for state in equations.states],
            "outputs": [output.name for output in equations.outputs],
        }
        shown = "; ".join(f"{kind} {', '.join(names)}" for kind, names in parts.items() if names)
        return f"<Model: {shown}>"


def checked_model(model: object) -> Model:
    if not isinstance(model, Model):
        raise ModelError("The model must be a csaem.Model, as from Model.from_file(path).")
    return model
