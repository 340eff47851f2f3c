"""The five models, each in csaem's language and again in NumPy, with a design.

A paper is cited for a model's structure only. The values are near published ones, or typical of
such a drug, and all the data are simulated. Every effect is log-normal.
"""

from collections.abc import Callable
from itertools import combinations
from types import SimpleNamespace as Values
from typing import NamedTuple

import numpy as np

Rows = list[dict[str, float]]
Arrays = tuple[np.ndarray | float, ...]


class Study(NamedTuple):
    varying: dict[str, tuple[float, float]]  # each effect's typical value, and the SD of its log
    shared: dict[str, float]  # r_A_B is the correlation of A and B
    equations: str
    start: Callable[[Values], Arrays]
    slopes: Callable[[float, np.ndarray, Values], Arrays]
    outputs: dict[str, Callable[[np.ndarray, Values], Arrays]]  # a mean and an SD
    subjects: int
    design: Callable[[int, np.random.Generator], Rows]
    covariates: tuple[str, ...] = ()

    @property
    def effects(self) -> list[str]:
        return list(self.varying)

    @property
    def truth(self) -> dict[str, float]:
        typical = {f"{name}_pop": value for name, (value, _) in self.varying.items()}
        return typical | {f"w_{name}": sd for name, (_, sd) in self.varying.items()} | self.shared


def at(*times: float, **columns: float) -> Rows:
    return [{"time": float(time), **columns} for time in times]


def with_error(mean: np.ndarray, additive: float, proportional: float) -> Arrays:
    return mean, additive + proportional * np.abs(mean)


# Target-mediated disposition in full (Mager and Jusko, 2001), for an antibody: nmol, litres, days.
# It is stiff: binding is up to a million times faster than elimination.


def tmdd_slopes(t: float, y: np.ndarray, p: Values) -> Arrays:
    amount, tissue, target, bound = y
    free = amount / p.V
    binding, exchange = p.kon * free * target - p.koff * bound, p.Q * (free - tissue / p.V2)
    return (
        -p.CL * free - exchange - binding * p.V,
        exchange,
        p.kdeg * (p.R0 - target) - binding,
        binding - p.kint * bound,
    )


def tmdd_design(number: int, random: np.random.Generator) -> Rows:
    dose = (50, 150, 500, 1500, 5000)[number % 5]
    return at(0, amt=dose) + at(0.04, 0.25, 1, 2, 4, 7, 14, 21, 28, 42, 56, 84)


TMDD = Study(
    varying={
        "CL": (0.2, 0.3),
        "V": (3, 0.2),
        "V2": (2.5, 0.25),
        "R0": (2, 0.35),
        "kdeg": (1.5, 0.3),
        "kint": (0.3, 0.25),
    },
    shared={"Q": 0.5, "kon": 40, "koff": 8, "a": 0.05, "b": 0.12, "c": 0.15},
    equations="""
        C = A/V
        binding = kon*C*R - koff*RC
        dose A
        R(0) = R0
        dA = (-CL*C - Q*(C - P/V2) - binding*V)*dt
        dP = Q*(C - P/V2)*dt
        dR = (kdeg*(R0 - R) - binding)*dt
        dRC = (binding - kint*RC)*dt
        observe drug ~ Normal(C, a + b*C)
        observe target ~ Normal(R + RC, c*(R + RC))
    """,
    start=lambda p: (0, 0, p.R0, 0),
    slopes=tmdd_slopes,
    outputs={
        "drug": lambda y, p: with_error(y[0] / p.V, p.a, p.b),
        "target": lambda y, p: with_error(y[2] + y[3], 0, p.c),
    },
    subjects=30,
    design=tmdd_design,
)


# Tumour growth in mice (Simeoni et al., 2004), under a drug with known kinetics: g, mg/kg, days.


def tumour_slopes(t: float, y: np.ndarray, p: Values) -> Arrays:
    amount, tissue, growing, first, second, third = y
    weight, killed = y[2:].sum(axis=0), p.k2 * amount / 0.81 * growing
    return (
        2.01 * tissue - (20.8 + 0.144) * amount,
        0.144 * amount - 2.01 * tissue,
        p.L0 * growing / (1 + (p.L0 / p.L1 * weight) ** 20) ** (1 / 20) - killed,
        killed - p.k1 * first,
        p.k1 * (first - second),
        p.k1 * (second - third),
    )


def tumour_design(number: int, random: np.random.Generator) -> Rows:
    """A control group, which is followed for less long, and two doses."""
    dose = (0, 15, 30)[number % 3]
    if dose == 0:
        return at(*range(7, 26, 2))
    return at(8, 12, 16, amt=dose) + at(*range(7, 24, 2), 26, 29, 33, 37)


TUMOUR = Study(
    varying={
        "W0": (0.055, 0.35),
        "L0": (0.27, 0.15),
        "L1": (0.8, 0.3),
        "k1": (0.95, 0.35),
        "k2": (0.63, 0.3),
    },
    shared={"a": 0.02, "b": 0.1},
    equations="""
        W = X1 + X2 + X3 + X4
        killed = k2*A/0.81*X1
        dose A
        X1(0) = W0
        dA = (2.01*P - (20.8 + 0.144)*A)*dt
        dP = (0.144*A - 2.01*P)*dt
        dX1 = (L0*X1/(1 + (L0/L1*W)^20)^(1/20) - killed)*dt
        dX2 = (killed - k1*X2)*dt
        dX3 = k1*(X2 - X3)*dt
        dX4 = k1*(X3 - X4)*dt
        observe weight ~ Normal(W, a + b*W)
    """,
    start=lambda p: (0, 0, p.W0, 0, 0, 0),
    slopes=tumour_slopes,
    outputs={"weight": lambda y, p: with_error(y[2:].sum(axis=0), p.a, p.b)},
    subjects=36,
    design=tumour_design,
)


# Remifentanil in three compartments (Minto et al., 1997): micrograms, litres, minutes.
# All 15 pairs of effects are correlated.


def remifentanil_slopes(t: float, y: np.ndarray, p: Values) -> Arrays:
    level = y[0] / p.V1
    fast, slow = p.Q2 * (level - y[1] / p.V2), p.Q3 * (level - y[2] / p.V3)
    return -p.CL * level - fast - slow, fast, slow


def remifentanil_design(number: int, random: np.random.Generator) -> Rows:
    rate, length = 70 * int(random.integers(1, 7)), int(random.integers(4, 21))
    after = np.array([1, 2, 3, 5, 7, 10, 15, 20, 30, 45, 60, 80, 100, 120])
    during = length * np.array([0.125, 0.25, 0.5, 0.75, 1])
    return at(0, amt=rate * length, rate=rate) + at(*during, *(length + after))


# The correlation of two effects is the product of their loadings on two common factors.
LOADINGS = {
    "CL": (0.8, 0.1),
    "V1": (0.6, -0.3),
    "Q2": (0.7, 0.2),
    "V2": (0.8, 0.3),
    "Q3": (0.5, 0.7),
    "V3": (0.4, 0.7),
}
REMIFENTANIL = Study(
    varying={
        "CL": (2.6, 0.2),
        "V1": (5.1, 0.3),
        "Q2": (2.05, 0.4),
        "V2": (9.8, 0.35),
        "Q3": (0.076, 0.45),
        "V3": (5.4, 0.5),
    },
    shared={"b": 0.15}
    | {f"r_{a}_{b}": np.dot(LOADINGS[a], LOADINGS[b]) for a, b in combinations(LOADINGS, 2)},
    equations="""
        C = A1/V1
        dose A1
        dA1 = (-CL*C - Q2*(C - A2/V2) - Q3*(C - A3/V3))*dt
        dA2 = Q2*(C - A2/V2)*dt
        dA3 = Q3*(C - A3/V3)*dt
        observe conc ~ Normal(C, b*C)
    """,
    start=lambda p: (0, 0, 0),
    slopes=remifentanil_slopes,
    outputs={"conc": lambda y, p: with_error(y[0] / p.V1, 0, p.b)},
    subjects=60,
    design=remifentanil_design,
)


# The minimal model of glucose (Bergman et al., 1979), after 300 mg/kg by vein: mg/dl, minutes.
# Insulin above its basal level is a covariate, joined by straight lines between the samples.


def glucose_slopes(t: float, y: np.ndarray, p: Values) -> Arrays:
    glucose, action = y
    insulin = p.INS + p.SLOPE * (t - p.SINCE)
    return p.SG * (p.Gb - glucose) - action * glucose, p.p2 * (p.SI * insulin - action)


def glucose_design(number: int, random: np.random.Generator) -> Rows:
    """The body's own insulin, and an injection of it at 20 minutes."""
    times = np.array([0, 4, 8, 10, 12, 16, 20, 22, 25, 30, 40, 50, 60, 80, 100, 120, 180, 240.0])
    own, injected = random.lognormal(np.log([70, 350]), [0.5, 0.3])
    insulin = own * (times > 0) * np.exp(-times / 20)
    insulin += injected * (times > 20) * np.exp(-(times - 22) / 8)
    insulin = np.round(insulin * random.lognormal(0, 0.1, len(times)), 1)
    slopes = np.append(np.diff(insulin) / np.diff(times), 0)
    return [
        {"time": t, "INS": x, "SLOPE": s, "SINCE": t} for t, x, s in zip(times, insulin, slopes)
    ]


GLUCOSE = Study(
    varying={
        "SG": (0.02, 0.3),
        "SI": (5e-4, 0.6),
        "p2": (0.035, 0.45),
        "V": (1.7, 0.15),
        "Gb": (90, 0.08),
    },
    shared={"b": 0.04},
    equations="""
        G(0) = Gb + 300/V
        dG = (SG*(Gb - G) - X*G)*dt
        dX = p2*(SI*(INS + SLOPE*(t - SINCE)) - X)*dt
        observe glucose ~ Normal(G, b*G)
    """,
    start=lambda p: (p.Gb + 300 / p.V, 0),
    slopes=glucose_slopes,
    outputs={"glucose": lambda y, p: with_error(y[0], 0, p.b)},
    subjects=50,
    design=glucose_design,
    covariates=("INS", "SLOPE", "SINCE"),
)


# Absorption through N transit compartments (Savic et al., 2007), with Stirling's formula for N!,
# and a sigmoid response at an effect site (Sheiner et al., 1979): mg, litres, hours.


def transit_slopes(t: float, y: np.ndarray, p: Values) -> Arrays:
    gut, amount, site = y
    ktr = (p.N + 1) / p.MTT
    arriving = p.MG * ktr * (ktr * t / p.N * np.exp(1 - ktr * t / p.N)) ** p.N
    return (
        arriving / np.sqrt(2 * np.pi * p.N) - p.ka * gut,
        p.ka * gut - p.CL * amount / p.V,
        p.ke0 * (amount / p.V - site),
    )


def transit_response(y: np.ndarray, p: Values) -> Arrays:
    drive = (np.maximum(y[2], 0) / p.EC50) ** p.hill
    return p.E0 + p.Emax * drive / (1 + drive), p.s


def transit_design(number: int, random: np.random.Generator) -> Rows:
    times = 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24
    return at(0, *times, MG=(50, 100, 200, 400)[number % 4])


TRANSIT = Study(
    varying={
        "MTT": (0.8, 0.35),
        "N": (6, 0.4),
        "ka": (1.2, 0.45),
        "CL": (8, 0.3),
        "V": (40, 0.25),
        "ke0": (0.7, 0.4),
        "E0": (60, 0.12),
        "Emax": (50, 0.25),
        "EC50": (1.2, 0.35),
        "hill": (2.3, 0.25),
    },
    shared={"a": 0.02, "b": 0.12, "s": 3},
    equations="""
        ktr = (N + 1)/MTT
        factorial = sqrt(2*pi)*N^(N + 0.5)*exp(-N)
        C = A/V
        dGut = (MG*ktr*(ktr*t)^N*exp(-ktr*t)/factorial - ka*Gut)*dt
        dA = (ka*Gut - CL*C)*dt
        dCe = ke0*(C - Ce)*dt
        observe conc ~ Normal(C, a + b*C)
        observe effect ~ Normal(E0 + Emax*Ce^hill/(EC50^hill + Ce^hill), s)
    """,
    start=lambda p: (0, 0, 0),
    slopes=transit_slopes,
    outputs={"conc": lambda y, p: with_error(y[1] / p.V, p.a, p.b), "effect": transit_response},
    subjects=40,
    design=transit_design,
    covariates=("MG",),
)

STUDIES = {
    "tmdd": TMDD,
    "tumour": TUMOUR,
    "remifentanil": REMIFENTANIL,
    "glucose": GLUCOSE,
    "transit": TRANSIT,
}
