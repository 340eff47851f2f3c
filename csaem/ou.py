"""The Ornstein-Uhlenbeck process dX = (k - X/tau) dt + gamma dW, started at time 0.

Everything comes from the exact transitions that fits use, so it stays accurate for any `tau`. An
infinite one gives Brownian motion with drift.
"""

import numpy as np
from numpy.typing import ArrayLike

from .runtime import native
from .runtime.arrays import Floats
from .runtime.options import require_size, whole_number
from .runtime.seeds import Seed

__all__ = ["covariance", "mean", "simulate", "transition_logpdf"]


def mean(times: ArrayLike, k: float, tau: float, *, start: float = 0.0) -> Floats:
    """The mean at each time."""
    steps = _steps(times, k, tau, 0.0)
    return steps[..., 0] * start + steps[..., 1]


def covariance(times: ArrayLike, tau: float, gamma: float) -> Floats:
    """The covariance matrix of the process at the times, in their given order."""
    t = _flat(times)
    variance = _steps(np.minimum.outer(t, t), 0.0, tau, gamma)[..., 2]
    return variance * _steps(np.abs(np.subtract.outer(t, t)), 0.0, tau, gamma)[..., 0]


def transition_logpdf(
    new: ArrayLike, old: ArrayLike, gap: ArrayLike, k: float, tau: float, gamma: float
) -> Floats:
    """The log density of reaching `new` from `old` in time `gap`. The three broadcast."""
    decay, gain, variance = np.moveaxis(_steps(gap, k, tau, gamma), -1, 0)
    if not (variance > 0).all():
        raise ValueError("a transition has a density only if gap and gamma are positive.")
    residual = np.asarray(new) - decay * np.asarray(old) - gain
    return -0.5 * (np.log(2 * np.pi * variance) + residual**2 / variance)


def simulate(
    times: ArrayLike,
    k: float,
    tau: float,
    gamma: float,
    *,
    start: float = 0.0,
    paths: int | None = None,
    euler_steps: int | None = None,
    seed: int | None = None,
) -> Floats:
    """One path at the times; or with `paths`, an array [paths][times].

    Paths are exact, unless `euler_steps` asks for so many Euler-Maruyama steps between times. With
    one seed, both kinds are driven by the same normal draws.
    """
    t = _flat(times)
    order = np.argsort(t, kind="stable")
    gaps = np.diff(t[order], prepend=0.0)
    steps = _steps(gaps, k, tau, gamma)
    if euler_steps is not None:
        steps = _euler_steps(
            gaps, k, tau, gamma, whole_number(euler_steps, "euler_steps", least=1, most=10**6)
        )
    count = 1 if paths is None else whole_number(paths, "paths", least=1)
    require_size(count * len(t), "paths")
    drawn = native.scalar_paths(start, steps, Seed.given(seed).key("ou"), count)[np.argsort(order)]
    return drawn[:, 0] if paths is None else drawn.T


def _flat(times: ArrayLike) -> Floats:
    t = np.atleast_1d(np.asarray(times, dtype=float))
    if t.ndim != 1:
        raise ValueError("times must be a list of numbers.")
    return t


def _steps(gaps: ArrayLike, k: float, tau: float, gamma: float) -> Floats:
    gaps = np.asarray(gaps, dtype=float)
    if not ((gaps >= 0) & (gaps < np.inf)).all():
        raise ValueError("times must be finite and not negative.")
    if not (tau > 0 and 0 <= gamma < np.inf and np.isfinite(k)):
        raise ValueError("tau must be positive, gamma must not be negative, and k must be finite.")
    return native.scalar_steps(-1 / tau, k, gamma**2, gaps)


def _euler_steps(gaps: Floats, k: float, tau: float, gamma: float, count: int) -> Floats:
    """Euler's steps are linear too, so those of one gap compose into a single normal step."""
    h = gaps / count
    shrink, decay, gain, variance = 1 - h / tau, np.ones_like(h), 0 * h, 0 * h
    for _ in range(count):
        decay, gain = shrink * decay, shrink * gain + k * h
        variance = shrink**2 * variance + gamma**2 * h
    return np.column_stack([decay, gain, variance])
