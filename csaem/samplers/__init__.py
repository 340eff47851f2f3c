"""Compiled samplers for densities of your own, and chains on top of the particle filter."""

from .importance import WeightedDraws, importance_sampling, resample
from .markov import Draws, RandomWalk, gibbs, metropolis
from .particle_mcmc import ParameterDraws, Paths, pimh, pmmh
from .smoothing import ffbs

__all__ = [
    "Draws",
    "ParameterDraws",
    "Paths",
    "RandomWalk",
    "WeightedDraws",
    "ffbs",
    "gibbs",
    "importance_sampling",
    "metropolis",
    "pimh",
    "pmmh",
    "resample",
]
