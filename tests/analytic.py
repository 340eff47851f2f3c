"""A likelihood that is a formula, for testing the optimiser with no model behind it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from csaem.likelihood.protocol import Domain, Estimate, Order
from csaem.optimize.maximise import Findings, maximise
from csaem.optimize.trust_region import Iterate, Optimiser

NOISE_AIM = 0.05


@dataclass
class Formula:
    """Its plan is a sample size. Values and scores err by `noise` over the root of that."""

    function: Any
    noise: float = 0.0
    generator: np.random.Generator = field(default_factory=lambda: np.random.default_rng(1))

    def score(self, u):
        """By complex steps, which lose no digits."""
        return np.array([self.function(u + 1e-20j * e).imag * 1e20 for e in np.eye(len(u))])

    def information(self, u):
        rows = np.array([self.score(u - e) - self.score(u + e) for e in 1e-5 * np.eye(len(u))])
        return (rows + rows.T) / 4e-5

    def evaluate(self, u, plan, order, among):
        value, sd = float(self.function(u + 0j).real), self.noise / plan**0.5
        if not np.isfinite(value):
            return Estimate(u, plan, -np.inf, 0 * u)
        information = self.information(u) * among * among[:, None]
        spread = sd * np.sqrt(np.abs(information.diagonal()))
        return Estimate(
            u,
            plan,
            value + sd * self.generator.standard_normal(),
            (self.score(u) + spread * self.generator.standard_normal(len(u))) * among,
            information if order is Order.INFORMATION else None,
            error=sd,
            jitter=sd,
            score_covariance=np.diag(spread**2),
            error_ratios=(sd / NOISE_AIM, sd / NOISE_AIM, 0),
            is_stochastic=bool(self.noise),
        )

    def refine(self, estimate, order, aim):
        return 4 * estimate.plan if self.noise else None

    def audit(self, estimate, among):
        return None


def domain(bounded):
    bounded = np.array(bounded, dtype=bool)
    return Domain(bounded, bounded & False, np.ones(len(bounded)), np.full(len(bounded), np.inf))


def maximum(likelihood, start, bounded=None, steps=200, hints=None):
    """Bounded coordinates are logs."""
    u, hints = np.array(start, dtype=float), hints or Findings()
    among = ~np.isin(np.arange(len(u)), list(hints.boundaries))
    with np.errstate(all="ignore"):
        first = likelihood.evaluate(u, 1, Order.INFORMATION, among)
        curvature = np.eye(len(u)) if first.information is None else first.information
        here = Iterate(first, domain(bounded or [0] * len(u)), among, ~among, curvature)
        return maximise(Optimiser(likelihood, steps), here, hints)
