"""The distributions of measurements. A new one is one more entry in MEASUREMENTS."""

import math
from dataclasses import replace

import numpy as np

from ...runtime.arrays import Floats, Mask
from ..symbolic.expressions import Expr
from .angles import PROJECTED_NORMAL
from .events import EVENT, EVENTS
from .family import CHANCE, NOT_NEGATIVE, Family, Moments
from .levels import CATEGORICAL, ORDINAL

AS_GOOD_AS_INFINITE = 1e7  # degrees of freedom, or size: beyond it, rounding swamps the density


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


def _symmetric_tails(far: Expr, is_low: Expr) -> tuple[Expr, Expr]:
    """From the log of the tail that lies away from the centre."""
    near = (-far.then("exp")).then("log1p")
    return is_low.then("where", far, near), is_low.then("where", near, far)


def _student_tails(y: Expr, df: Expr, location: Expr, scale: Expr) -> tuple[Expr, Expr]:
    df, z = df.then("min", AS_GOOD_AS_INFINITE), (y - location) / scale
    far = (df / (df + z * z)).then("log_beta_below", df / 2, 0.5) - math.log(2)
    return _symmetric_tails(far, z.then("lt", 0))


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


def _gamma(y: Expr, shape: Expr, rate: Expr) -> Expr:
    return shape * rate.then("log") - shape.then("lgamma") + (shape - 1) * y.then("log") - rate * y


def _gamma_tails(y: Expr, shape: Expr, rate: Expr) -> tuple[Expr, Expr]:
    x = y * rate
    return x.then("log_gamma_tail", shape, 0), x.then("log_gamma_tail", shape, 1)


def _beta(y: Expr, a: Expr, b: Expr) -> Expr:
    constant = (a + b).then("lgamma") - a.then("lgamma") - b.then("lgamma")
    return constant + (a - 1) * y.then("log") + (b - 1) * (1 - y).then("log")


def _beta_moments(y: Expr, a: Expr, b: Expr) -> Moments:
    mean = a / (a + b)
    return Moments(mean, mean * (1 - mean) / (a + b + 1))


def _draw_beta(generator: np.random.Generator, a: Floats, b: Floats) -> Floats:
    return generator.beta(a, b).clip(np.finfo(float).tiny, 1 - np.finfo(float).epsneg)


def _laplace(y: Expr, location: Expr, scale: Expr) -> Expr:
    return -((y - location).then("abs") / scale + (scale * 2).then("log"))


def _laplace_moments(y: Expr, location: Expr, scale: Expr) -> Moments:
    """The pull is the same from any distance."""
    residual = y - location
    return Moments(location, scale * (residual * residual + scale * scale).then("sqrt"))


def _laplace_tails(y: Expr, location: Expr, scale: Expr) -> tuple[Expr, Expr]:
    far = -((y - location).then("abs") / scale + math.log(2))
    return _symmetric_tails(far, y.then("lt", location))


def _own_density(y: Expr, value: Expr) -> Expr:
    return value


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


OWN_DENSITY = Family(
    "LogDensity",
    ("expression",),
    _own_density,
    moments=None,
    log_tails=None,
    draw=None,
    stabilised=_own_density,  # which gives the outer product of the scores
    can_be_censored=False,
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
        ranges={"mean": NOT_NEGATIVE},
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
        ranges={"mean": NOT_NEGATIVE},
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
        ranges={"p": CHANCE},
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
        ranges={"p": CHANCE},
    ),
    Family(
        "Gamma",
        ("shape", "rate"),
        _gamma,
        lambda y, shape, rate: Moments(shape / rate, shape / (rate * rate)),
        _gamma_tails,
        lambda generator, shape, rate: np.maximum(
            generator.gamma(shape) / rate, np.finfo(float).tiny
        ),
        "positive",
        lambda y: y > 0,
    ),
    Family(
        "Beta",
        ("a", "b"),
        _beta,
        _beta_moments,
        lambda y, a, b: _beta_tails(y, 1 - y, a, b)[::-1],
        _draw_beta,
        "strictly between 0 and 1",
        lambda y: (y > 0) & (y < 1),
    ),
    Family(
        "Laplace",
        ("location", "scale"),
        _laplace,
        _laplace_moments,
        _laplace_tails,
        lambda generator, location, scale: generator.laplace(location, scale),
    ),
    ORDINAL,
    CATEGORICAL,
    PROJECTED_NORMAL,
    EVENT,
    EVENTS,
    OWN_DENSITY,
]
MEASUREMENTS = {family.name: family for family in [NORMAL, *_OTHERS]}
