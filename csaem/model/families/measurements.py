"""The distributions of measurements. A new one is one more entry in MEASUREMENTS."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...runtime.arrays import Floats, Mask
from ..symbolic.expressions import Expr, Graph, evaluate
from .distributions import as_scale, within

AS_GOOD_AS_INFINITE = 1e7  # degrees of freedom, or size: beyond it, rounding swamps the density


class Moments(NamedTuple):
    """The Gaussian pseudo-observation for this measurement, as the twisted proposal uses it."""

    mean: Expr
    variance: Expr
    link_slope: Expr | None = None  # of a count's mean, against its log or logit


@dataclass(frozen=True)
class Family:
    """The functions take the measurement, after `transform`, and then the arguments."""

    name: str
    arguments: tuple[str, ...]
    log_density: Callable[..., Expr]
    moments: Callable[..., Moments]
    log_tails: Callable[..., tuple[Expr, Expr]]  # at or below the measurement, and above it
    draw: Callable[..., Floats]  # from a generator and the arguments, on the data's scale
    support: str = "finite"
    admits: Callable[[Floats], Mask] = np.isfinite
    is_normal: bool = False
    is_count: bool = False
    transform: Callable[[Floats], Floats] = np.asarray
    restore: Callable[[Floats], Floats] = np.asarray  # undoes it
    log_slope: Callable[[Floats], Floats] = np.zeros_like  # of the transform

    def checked(self, args: list[Expr]) -> list[Expr]:
        """The arguments, with NaN where one that must be positive is not."""
        pairs = zip(self.arguments, args)
        return [as_scale(x, may_be_zero=False) if name in POSITIVE else x for name, x in pairs]

    def range_of(self, argument: str) -> tuple[float, float] | None:
        return COUNT_RANGES.get(argument) if self.is_count else None

    def in_range(self, args: list[Expr], noisy: list[Expr]) -> list[Expr]:
        """NaN for an argument that is out of its range. One that follows a noisy state is cut to
        the range instead, since normal noise reaches any value now and then."""
        return [
            within(x, *ends) if (ends := self.range_of(name)) and not x.uses(noisy) else x
            for name, x in zip(self.arguments, args)
        ]

    # What follows takes arguments[..., 3], as the engine gives them.

    def centre(self, arguments: Floats) -> Floats:
        """The mean, or where that is of the log, the median."""
        mean = self._computed(lambda *xs: self.moments(*xs).mean, np.zeros(()), arguments)
        return self.restore(mean)

    def sample(self, generator: np.random.Generator, arguments: Floats) -> Floats:
        """NaN where an argument is not defined."""
        given = arguments[..., : len(self.arguments)]
        values, is_defined = np.full(given.shape[:-1], np.nan), ~np.isnan(given).any(axis=-1)
        with np.errstate(all="ignore"):
            values[is_defined] = self.draw(generator, *given[is_defined].T)
        return values

    def sample_between(
        self, generator: np.random.Generator, arguments: Floats, lower: Floats, upper: Floats
    ) -> Floats:
        """Above `lower` and at most `upper`, which are transformed; by bisection on the thinner
        tail."""

        def tails(y: Floats) -> list[Floats]:
            return [
                self._computed(lambda *xs, k=k: self.log_tails(*xs)[k], y, arguments)
                for k in (0, 1)
            ]

        share = generator.random(len(lower))
        aims = [
            np.logaddexp(a + np.log1p(-share), b + np.log(share))
            for a, b in zip(tails(lower), tails(upper))
        ]
        for _ in range(70):
            middle = np.sinh((np.arcsinh(lower) + np.arcsinh(upper)) / 2)
            below, above = tails(np.floor(middle) if self.is_count else middle)
            is_high = np.where(aims[0] < aims[1], below >= aims[0], above <= aims[1])
            lower, upper = np.where(is_high, lower, middle), np.where(is_high, middle, upper)
        return self.restore(np.round(upper) if self.is_count else upper)

    def _computed(self, formula: Callable[..., Expr], y: Floats, arguments: Floats) -> Floats:
        graph = Graph()
        symbols = [graph.input("argument", k) for k in range(1 + len(self.arguments))]
        values = dict(zip(symbols, [y, *np.moveaxis(arguments, -1, 0)]))
        return np.asarray(evaluate(formula(*symbols), values), np.float64)


SDS = ("sd", "scale")
POSITIVE = (*SDS, "df", "size")
COUNT_RANGES = {"p": (0.0, 1.0), "mean": (0.0, math.inf)}


def _times_log(count: Expr, x: Expr) -> Expr:
    return count.then("eq", 0).then("where", 0, count * x.then("log"))


def _log_factorial(count: Expr) -> Expr:
    return (count + 1).then("lgamma")


def _normal(y: Expr, mean: Expr, sd: Expr) -> Expr:
    z = (y - mean) * (math.sqrt(0.5) / sd)
    return -(sd.then("log") + math.log(2 * math.pi) / 2) - z * z


def _student(y: Expr, df: Expr, location: Expr, scale: Expr) -> Expr:
    df, z = df.then("min", AS_GOOD_AS_INFINITE), (y - location) / scale
    constant = ((df + 1) / 2).then("lgamma") - (df / 2).then("lgamma")
    constant -= (df * math.pi).then("log") / 2 + scale.then("log")
    return constant - (df + 1) / 2 * (z * z / df + 1).then("log")


def _student_moments(y: Expr, df: Expr, location: Expr, scale: Expr) -> Moments:
    """The further off a measurement is, the less it pulls."""
    residual = y - location
    return Moments(location, (scale * scale * (df + 2) + residual * residual) / (df + 1))


def _poisson(y: Expr, mean: Expr) -> Expr:
    return _times_log(y, mean) - mean.then("max", 0) - _log_factorial(y)


def _negative_binomial(y: Expr, mean: Expr, size: Expr) -> Expr:
    size = size.then("min", AS_GOOD_AS_INFINITE)
    ways = (y + size).then("lgamma") - size.then("lgamma") - _log_factorial(y)
    spread = (mean.then("max", 0) / size + 1).then("log")
    return ways + _times_log(y, mean) - y * size.then("log") - (y + size) * spread


def _trials(y: Expr, n: Expr, p: Expr) -> Expr:
    p = p.then("max", 0).then("min", 1)
    return _times_log(y, p) + _times_log(n - y, 1 - p)


def _binomial(y: Expr, n: Expr, p: Expr) -> Expr:
    n = n.then("eq", n.then("floor")).then("where", n, math.nan)
    return _log_factorial(n) - _log_factorial(y) - _log_factorial(n - y) + _trials(y, n, p)


def _binomial_moments(y: Expr, n: Expr, p: Expr) -> Moments:
    variance = n * p * (1 - p)
    return Moments(n * p, variance, variance)


def _normal_tails(y: Expr, mean: Expr, sd: Expr) -> tuple[Expr, Expr]:
    z = ((y - mean) / sd).then("max", -1e100).then("min", 1e100)
    return z.then("log_ndtr"), (-z).then("log_ndtr")


def _student_tails(y: Expr, df: Expr, location: Expr, scale: Expr) -> tuple[Expr, Expr]:
    df, z = df.then("min", AS_GOOD_AS_INFINITE), (y - location) / scale
    far = (df / (df + z * z)).then("log_beta_below", df / 2, 0.5) - math.log(2)
    near, is_low = (-far.then("exp")).then("log1p"), z.then("lt", 0)
    return is_low.then("where", far, near), is_low.then("where", near, far)


def _next_count(y: Expr) -> Expr:
    return y.then("min", 1e15) + 1


def _poisson_tails(y: Expr, mean: Expr) -> tuple[Expr, Expr]:
    shape = _next_count(y)
    return mean.then("log_gamma_tail", shape, 1), mean.then("log_gamma_tail", shape, 0)


def _beta_tails(p: Expr, q: Expr, a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """A count is low if a Beta(a, b) falls above p, which is 1 - q."""
    return q.then("log_beta_below", b, a), p.then("log_beta_below", a, b)


def _negative_binomial_tails(y: Expr, mean: Expr, size: Expr) -> tuple[Expr, Expr]:
    mean, size = mean.then("max", 0), size.then("min", AS_GOOD_AS_INFINITE)
    return _beta_tails(mean / (mean + size), size / (mean + size), _next_count(y), size)


def _binomial_tails(y: Expr, n: Expr, p: Expr) -> tuple[Expr, Expr]:
    return _beta_tails(p, 1 - p, _next_count(y), n - y.then("max", -1))


def _is_count(y: Floats) -> Mask:
    return (y >= 0) & (y == np.floor(y))


def _draw_poisson(generator: np.random.Generator, mean: Floats) -> Floats:
    return np.where(mean < 1e18, generator.poisson(mean.clip(0, 1e18)), np.nan)


def _draw_binomial(generator: np.random.Generator, n: Floats, p: Floats) -> Floats:
    is_valid = _is_count(n) & (n < 1e18)
    drawn = generator.binomial(np.where(is_valid, n, 0).astype(np.int64), p.clip(0, 1))
    return np.where(is_valid, drawn, np.nan)


_COUNT = "a whole number that is not negative"
NORMAL = Family(
    "Normal",
    ("mean", "sd"),
    _normal,
    lambda y, mean, sd: Moments(mean, sd * sd),
    _normal_tails,
    lambda generator, mean, sd: generator.normal(mean, sd),
    is_normal=True,
)


def normal_by_log(name: str, sign: int) -> Family:
    """A measurement of the given sign, the log of whose size is normal."""
    return replace(
        NORMAL,
        name=name,
        draw=lambda generator, mean, sd: sign * generator.lognormal(mean, sd),
        support="positive" if sign > 0 else "negative",
        admits=lambda y: sign * y > 0,
        transform=lambda y: np.log(sign * y),
        restore=lambda x: sign * np.exp(x),
        log_slope=lambda y: -np.log(sign * y),
    )


_OTHERS = [
    normal_by_log("LogNormal", 1),
    Family(
        "StudentT",
        ("df", "location", "scale"),
        _student,
        _student_moments,
        _student_tails,
        lambda generator, df, location, scale: location + scale * generator.standard_t(df),
    ),
    Family(
        "Poisson",
        ("mean",),
        _poisson,
        lambda y, mean: Moments(mean, mean, mean),
        _poisson_tails,
        _draw_poisson,
        _COUNT,
        _is_count,
        is_count=True,
    ),
    Family(
        "NegativeBinomial",
        ("mean", "size"),
        _negative_binomial,
        lambda y, mean, size: Moments(mean, mean + mean * mean / size, mean),
        _negative_binomial_tails,
        lambda generator, mean, size: _draw_poisson(generator, mean * generator.gamma(size) / size),
        _COUNT,
        _is_count,
        is_count=True,
    ),
    Family(
        "Bernoulli",
        ("p",),
        lambda y, p: _trials(y, p.graph.one, p),
        lambda y, p: _binomial_moments(y, p.graph.one, p),
        lambda y, p: _binomial_tails(y, p.graph.one, p),
        lambda generator, p: _draw_binomial(generator, np.ones_like(p), p),
        "0 or 1",
        lambda y: (y == 0) | (y == 1),
        is_count=True,
    ),
    Family(
        "Binomial",
        ("n", "p"),
        _binomial,
        _binomial_moments,
        _binomial_tails,
        _draw_binomial,
        _COUNT,
        _is_count,
        is_count=True,
    ),
]
MEASUREMENTS = {family.name: family for family in [NORMAL, *_OTHERS]}
