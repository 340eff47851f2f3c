"""Simulation and the marginal likelihood in NumPy and SciPy, with nothing from csaem.

The equations of all draws are stacked and solved by LSODA. Each subject's integral is by importance
sampling from Student's t, which starts at the mode and is then moved to the weighted draws.
"""

from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pandas as pd
from scipy import integrate, optimize, special, stats

from .studies import Study

AIM = 0.1  # the standard error of the whole log-likelihood
RTOL, ATOL = 1e-7, 1e-9
BATCH, MOST_BATCHES, ADAPTATIONS = 1000, 30, 5
STARTS, DEGREES = 3, 5
WIDE_SHARE = 0.1  # of draws, which come from a t that is 2.5 times as wide


class Subject:
    """One subject's rows at given parameters. A draw is a row of standard normal deviates."""

    def __init__(self, study: Study, rows: pd.DataFrame, values: dict[str, float]) -> None:
        self.study, self.values = study, values
        rows = rows.assign(**{name: 0.0 for name in ("amt", "rate") if name not in rows})
        self.doses, self.samples = rows[rows.amt > 0], rows[~(rows.amt > 0)]
        self.measured = self.samples[list(study.outputs)].to_numpy(float).T
        covariates = rows.set_index("time")[list(study.covariates)]
        self.covariates = covariates[covariates.diff().ne(0).any(axis=1)]
        names = study.effects
        pairs = np.array([[values.get(f"r_{a}_{b}", 0) for b in names] for a in names])
        sds = np.array([values[f"w_{name}"] for name in names])
        self.root = sds[:, None] * np.linalg.cholesky(np.eye(len(names)) + pairs + pairs.T)

    def predict(self, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Means and SDs by draw, output and sample. Doses enter the first state."""
        p = SimpleNamespace(**self.values)
        for name, deviation in zip(self.study.effects, self.root @ draws.T):
            setattr(p, name, self.values[f"{name}_pop"] * np.exp(deviation))
        times = self.samples.time.to_numpy(float)
        given, amount, rate = self.doses[["time", "amt", "rate"]].fillna(0).to_numpy(float).T
        ended = given + amount / np.where(rate > 0, rate, np.inf)
        breaks = np.unique([0, *given, *ended, *self.covariates.index, times[-1]])

        def slopes(flat: np.ndarray, t: float) -> np.ndarray:
            result = np.column_stack(self.study.slopes(t, flat.reshape(len(draws), -1).T, p))
            result[:, 0] += inflow
            return result.ravel()

        def read_covariates(t: float) -> None:
            if self.study.covariates:
                vars(p).update(self.covariates.loc[:t].iloc[-1])

        read_covariates(0)
        state = np.column_stack([np.full(len(draws), x, float) for x in self.study.start(p)])
        path, band = np.tile(state, (len(times), 1, 1)), state.shape[1] - 1
        for begin, end in pairwise(breaks[breaks <= times[-1]]):
            read_covariates(begin)
            state[:, 0] += amount[(given == begin) & (rate == 0)].sum()
            inflow = rate[(given <= begin) & (begin < ended)].sum()
            inside = (begin < times) & (times <= end)
            stops = [begin, *times[inside], end]
            options = {"ml": band, "mu": band, "rtol": RTOL, "atol": ATOL, "mxstep": 100_000}
            solution, info = integrate.odeint(
                slopes, state.ravel(), stops, full_output=True, **options
            )
            if info["message"] != "Integration successful.":
                raise ArithmeticError(info["message"])
            solution = solution.reshape(len(stops), *state.shape)
            path[inside], state = solution[1:-1], solution[-1]
        states = path.transpose(2, 0, 1)
        moments = [np.broadcast_arrays(*f(states, p)) for f in self.study.outputs.values()]
        return tuple(np.transpose(moments, (1, 3, 0, 2)))

    def residuals(self, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The standardised residuals followed by the draw, and the log of their joint density."""
        present = np.isfinite(self.measured)
        mean, sd = (x[:, present] for x in self.predict(draws))
        residuals = np.hstack([(self.measured[present] - mean) / sd, draws])
        return residuals, stats.norm.logpdf(residuals).sum(axis=1) - np.log(sd).sum(axis=1)

    def mode(self, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """By least squares from 0 and from the best of many draws. With its covariance."""
        size, step = len(self.root), 1e-4
        draws = random.standard_normal((300, size))

        def jacobian(draw: np.ndarray) -> np.ndarray:
            moved = self.residuals(draw + step * np.eye(size + 1, size))[0]
            return (moved[:-1] - moved[-1]).T / step

        ends = [
            optimize.least_squares(lambda x: self.residuals(x[None])[0][0], x, jacobian, ftol=1e-3)
            for x in (np.zeros(size), *draws[np.argsort(-self.residuals(draws)[1])[:STARTS]])
        ]
        found = ends[np.argmax(self.residuals(np.array([end.x for end in ends]))[1])]
        return found.x, np.linalg.inv(found.jac.T @ found.jac)

    def weighted_draws(
        self, centre: np.ndarray, shape: np.ndarray, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draws and their log weights."""
        shares = {1: 1 - WIDE_SHARE, 2.5: WIDE_SHARE}
        parts = [
            (share, stats.multivariate_t(centre, width**2 * shape, DEGREES))
            for width, share in shares.items()
        ]
        draws = np.vstack([t.rvs(round(share * BATCH), random) for share, t in parts])
        proposal = np.logaddexp(*(np.log(share) + t.logpdf(draws) for share, t in parts))
        # Draws 7 SDs out weigh nothing, and would slow the solver for all the others.
        joint, near = np.full(BATCH, -np.inf), np.abs(draws).max(axis=1) < 7
        joint[near] = self.residuals(draws[near])[1]
        return draws, joint - proposal

    def loglik(self, aim: float, random: np.random.Generator) -> tuple[float, float]:
        """With its standard error. Draws that shaped the proposal are not used again."""
        centre, shape = self.mode(random)
        for _ in range(ADAPTATIONS):
            draws, logs = self.weighted_draws(centre, shape, random)
            weights = special.softmax(logs)
            effective = 1 / np.sum(weights**2)
            trust = effective / (effective + 5 * len(centre))
            centre = centre + trust * (weights @ draws - centre)
            shape = shape + trust * (np.cov(draws.T, aweights=weights, ddof=0) - shape)
            if effective > BATCH / 3:
                break
        logs = np.empty(0)
        for _ in range(MOST_BATCHES):
            logs = np.append(logs, self.weighted_draws(centre, shape, random)[1])
            error = np.sqrt(np.sum(special.softmax(logs) ** 2) - 1 / len(logs))
            if error < aim:
                break
        return special.logsumexp(logs) - np.log(len(logs)), error


def loglik(
    study: Study, table: pd.DataFrame, values: dict[str, float], seed: int = 1
) -> tuple[float, float]:
    """The marginal log-likelihood and its standard error."""
    random, aim = np.random.default_rng(seed), AIM / np.sqrt(table.id.nunique())
    parts, errors = np.transpose(
        [Subject(study, rows, values).loglik(aim, random) for _, rows in table.groupby("id")]
    )
    return float(parts.sum()), float(np.linalg.norm(errors))


def simulate(study: Study, random: np.random.Generator) -> pd.DataFrame:
    """Every output is measured on every row that is not a dose, to four digits."""
    tables = []
    for number in range(study.subjects):
        rows = pd.DataFrame(study.design(number, random))
        rows = rows.sort_values("time", kind="stable", ignore_index=True)
        rows = rows.assign(id=number + 1, **dict.fromkeys(study.outputs, np.nan))
        subject = Subject(study, rows, study.truth)
        mean, sd = subject.predict(random.standard_normal((1, len(study.effects))))
        for name, values in zip(study.outputs, random.normal(mean[0], sd[0])):
            rows.loc[subject.samples.index, name] = [float(f"{x:.4g}") for x in values]
        tables.append(rows)
    return pd.concat(tables, ignore_index=True)
