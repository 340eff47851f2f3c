"""Angles, as the directions of normal points in the plane.

`projected_normal` is the distribution, `ProjectedNormal` its model for `csaem.sample`, and
`csaem.circular.plots` draws both.
"""

from importlib import import_module

from .angles import describe, from_radians, to_radians
from .directions import CircularPosterior
from .distribution import projected_normal
from .model import ProjectedNormal

__all__ = [
    "CircularPosterior",
    "ProjectedNormal",
    "describe",
    "from_radians",
    "projected_normal",
    "to_radians",
]


def __getattr__(name: str) -> object:
    if name != "plots":  # which waits for Matplotlib
        raise AttributeError(f"module 'csaem.circular' has no attribute '{name}'")
    return import_module(".plots", __name__)
