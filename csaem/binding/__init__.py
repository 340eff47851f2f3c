"""Joins a model to a table: a Study gives each column its role, and a Problem builds the engine."""

from .problem import Problem
from .study import DataSource, Study

__all__ = ["DataSource", "Problem", "Study"]
