"""A function's second-order picture near a point, and the steps that it suggests."""

from dataclasses import dataclass

import numpy as np

from ..runtime.arrays import Floats, Mask

LEAST_CURVATURE = 1e-6  # in units of reach


@dataclass(frozen=True)
class Quadratic:
    """Entries for coordinates that were not `moved` are zero."""

    value: float
    gradient: Floats
    information: Floats  # minus the Hessian
    reach: Floats  # how far each coordinate can sensibly move in one step
    moved: Mask

    def principal(self, among: Mask | None = None) -> tuple[Floats, Floats]:
        """The information's eigenvalues in units of reach, and its eigenvectors in coordinates."""
        among = self.moved if among is None else among
        reach = self.reach[among]
        values, vectors = np.linalg.eigh(self.information[among][:, among] * reach * reach[:, None])
        directions = np.zeros((len(among), len(values)))
        directions[among] = vectors * reach[:, None]
        return values, directions

    def step(self, radius: float, damping: float = 0, among: Mask | None = None) -> Floats:
        """Newton's step, taken uphill in every direction and damped further to fit the radius."""
        values, directions = self.principal(among)
        slopes, values = self.gradient @ directions, np.abs(values) + damping + LEAST_CURVATURE
        step = directions @ (slopes / values)
        if (np.abs(step) <= radius * self.reach).all():
            return step
        extra = np.linalg.norm(slopes) / radius * 0.5 ** np.arange(30)[:, None]
        steps = (slopes / (values + extra)) @ directions.T
        fits = (np.abs(steps) <= radius * self.reach).all(axis=1)
        return steps[max(np.append(fits, False).argmin() - 1, 0)]

    def gain(self) -> float:
        """What is left to gain, if the function is as it looks from here."""
        return 0.5 * float(self.gradient @ self.step(np.inf))

    def variances(self) -> Floats:
        """Of each coordinate, were this a log-likelihood; huge wherever it does not curve down."""
        values, directions = self.principal()
        return directions**2 @ (1 / np.maximum(values, 1e-12))

    def doubtful(self) -> list[int]:
        """The coordinates whose curvature is too slight to be taken on trust, the worst first."""
        doubt = self.variances() * np.maximum(
            self.reach**-2, np.abs(self.information.diagonal()) / 300
        )
        return [int(k) for k in np.argsort(-doubt, kind="stable") if doubt[k] > 1]
