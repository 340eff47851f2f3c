"""The tape's operations and the random numbers, on every instruction set."""

import numpy as np
import pytest
from scipy import special, stats

from csaem.runtime import native

pytestmark = pytest.mark.usefixtures("instruction_set")

SPECIAL = [
    0,
    -0.0,
    1,
    -1,
    np.inf,
    -np.inf,
    np.nan,
    5e-324,
    1e-310,
    1.7e308,
    709.7,
    709.8,
    -745,
    -746,
]
UNARY = {
    **{name: getattr(np, name) for name in "exp expm1 log log1p sqrt abs floor".split()},
    **{name: getattr(np, name) for name in "sin cos tan sinh cosh tanh".split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan")},
    "erf": special.erf,
    "neg": np.negative,
}


def arguments():
    rng = np.random.default_rng(1)
    sizes = np.exp(rng.uniform(-700, 700, 5000))
    near_one = 1 + rng.uniform(-1, 1, 2000) * 10 ** rng.uniform(-15, 0, 2000)
    ordinary = [rng.uniform(-750, 720, 5000), rng.normal(size=5000)]
    return np.concatenate([SPECIAL, sizes, -sizes, near_one, *ordinary])


@pytest.mark.parametrize("name", UNARY)
def test_functions_agree_with_libm(name):
    x = arguments()
    with np.errstate(all="ignore"):
        expected = UNARY[name](x)
    np.testing.assert_allclose(native.apply(name, x), expected, rtol=1e-15, atol=1e-323)


def test_powers_agree_with_libm():
    x, y = np.meshgrid([0, 1, -2, 0.3, 7.5, 1e10, np.inf], [0, 1, -1, 2, 3, -0.5, 2.7, np.inf])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(native.apply("pow", x, y), x**y, rtol=2e-14)


@pytest.mark.parametrize("name", ["lt", "le", "eq", "min", "max"])
def test_an_undefined_argument_gives_an_undefined_result(name):
    assert np.isnan(native.apply(name, [np.nan, 1], [1, np.nan])).all()


def test_where_ignores_the_branch_not_taken():
    result = native.apply("where", [1, 0, np.nan], [2, np.nan, 2], [np.nan, 3, 3])
    np.testing.assert_array_equal(result, [2, 3, np.nan])


def plain_stream(key, lane):
    """xoshiro256++ from SplitMix64, in Python's integers."""
    mask = 2**64 - 1

    def split_mix(counter):
        z = (counter ^ counter >> 30) * 0xBF58476D1CE4E5B9 & mask
        z = (z ^ z >> 27) * 0x94D049BB133111EB & mask
        return z ^ z >> 31

    def rotate(x, bits):
        return (x << bits | x >> (64 - bits)) & mask

    golden = 0x9E3779B97F4A7C15
    start = key ^ split_mix(lane + golden)
    a, b, c, d = (split_mix(start + k * golden & mask) for k in range(1, 5))
    while True:
        yield rotate(a + d & mask, 23) + a & mask
        a, b, c, d = a ^ d ^ b, b ^ c ^ a, c ^ a ^ b << 17 & mask, rotate(d ^ b, 45)


def test_each_lane_has_its_own_xoshiro_stream():
    drawn = native.draw(2024, 64 * 20, normal=False).reshape(20, 64)
    for lane in 0, 1, 63:
        stream = plain_stream(2024, lane)
        assert drawn[:, lane].tolist() == [((next(stream) >> 12) + 0.5) / 2**52 for _ in range(20)]


@pytest.mark.parametrize("quick", [False, True])
def test_normals_are_normal_and_independent(quick):
    z = native.draw(7, 64 * 40_000, normal=True, quick=quick)
    assert stats.kstest(z, "norm").pvalue > 1e-3
    for threshold in 3, 4:
        beyond = int((abs(z) > threshold).sum())
        assert stats.binomtest(beyond, len(z), 2 * stats.norm.sf(threshold)).pvalue > 1e-3
    for lag in 1, 64, 128, 192, 256:  # the next lane, and the others that are drawn together
        for power in 1, 2:
            assert abs(np.corrcoef(z[lag:] ** power, z[:-lag] ** power)[0, 1]) < 4 / np.sqrt(len(z))
