"""Compiled samplers for densities of your own."""

from .importance import WeightedDraws, importance_sampling, resample
from .markov import Draws, RandomWalk, gibbs, metropolis

__all__ = [
    "Draws",
    "RandomWalk",
    "WeightedDraws",
    "gibbs",
    "importance_sampling",
    "metropolis",
    "resample",
]
