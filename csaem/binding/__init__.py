"""Joins a model to a table: a Binding gives columns their roles, and a Problem has the engine."""

from .problem import Problem
from .roles import Binding, DataSource

__all__ = ["Binding", "DataSource", "Problem"]
