"""Linear states without noise, alone and upstream of others, against precise exponentials."""

import mpmath
import numpy as np
import pytest
import studies
from scipy import integrate

import csaem
from csaem.data.binding.roles import Binding

TIMES = [1e-7, 0.02, 0.3, 1, 1, 4.5, 30, 170]


def mammillary(k, *exchanges):
    """A central compartment, and others with their rates out of it and back."""
    slope = np.diag([-k - sum(out for out, _ in exchanges), *(-back for _, back in exchanges)])
    slope[1:, 0], slope[0, 1:] = np.transpose(exchanges)
    return slope


def oral(ka, slope):
    whole = np.pad(slope, (1, 0))
    whole[:2, 0] = -ka, ka
    return whole


SLOPES = {
    "equal rates": [[-0.5, 0], [0.5, -0.5]],
    "nearly equal rates": [[-0.5, 0], [0.5, -0.5 - 1e-7]],
    "close rates": [[-0.5, 0, 0], [0.5, -0.5002, 0], [0, 1, -0.5004]],
    "fairly close rates": [[-0.5, 0, 0], [0.5, -0.501, 0], [0, 1, -0.502]],
    "a zero rate": [[-0.5, 0], [0.5, 0]],
    "only zero rates": [[0, 0], [0.5, 0]],
    "a closed exchange": [[-2, 0.5], [2, -0.5]],
    "complex rates": [[-0.1, 1], [-1, -0.1]],
    "growth": [[0.1, 0.3], [0.2, -1]],
    "a cycle of three": [[-1.1, 0, 1], [1, -1, 0], [0, 1, -1]],
    "weak coupling": mammillary(2, (1e-9, 0.01)),
    "two compartments": oral(1.3, mammillary(0.2, (0.7, 0.3))),
    "very fast absorption": oral(1e7, mammillary(0.2, (0.7, 0.3))),
    "three compartments": oral(1.3, mammillary(0.2, (5, 3), (0.3, 0.05))),
    "three with weak coupling": mammillary(2, (1, 0.7), (1e-9, 0.01)),
    "three with one slow": mammillary(0.01, (0.5, 3), (0.4, 2)),
    "three that are close": mammillary(1, (1e-6, 1.001), (1e-6, 0.999)),
    "four compartments": mammillary(0.2, (5, 3), (0.3, 0.05), (1, 1)),
}


def linear_text(slope, inflow):
    rows = (" + ".join(f"({float(a)!r})*X{k}" for k, a in enumerate(row)) for row in slope)
    lines = (f"dX{i} = ({row} + {inflow * (i == 0)})*dt" for i, row in enumerate(rows))
    return f"X0(0) = 3; {'; '.join(lines)}; observe y ~ Normal(X1, 1)"


def expected_states(slope, inflow):
    augmented = np.pad(slope, (0, 1))
    augmented[0, -1] = inflow
    with mpmath.workdps(50):
        matrix = mpmath.matrix(augmented.tolist())
        moves = np.array([mpmath.expm(matrix * t).tolist() for t in TIMES], float)
    return 3 * moves[:, :-1, 0] + moves[:, :-1, -1]


def found_states(text, names):
    table = csaem.simulate(studies.written(text), studies.design(1, TIMES), hidden=True, seed=1)
    return table[names].to_numpy()


@pytest.mark.parametrize("inflow", [0, 0.7])
@pytest.mark.parametrize("name", SLOPES)
def test_linear_states_keep_their_relative_accuracy(name, inflow):
    slope = np.array(SLOPES[name], float)
    found = found_states(linear_text(slope, inflow), [f"X{i}" for i in range(len(slope))])
    np.testing.assert_allclose(found, expected_states(slope, inflow), rtol=1e-11)


@pytest.mark.parametrize("inflow", [0, 0.7])
@pytest.mark.parametrize("name", SLOPES)
def test_linear_states_drive_a_nonlinear_one(name, inflow):
    """The log of R is a multiple of the area under X1, which is one more linear state."""
    slope = np.array(SLOPES[name], float)
    with_area = np.pad(slope, (0, 1))
    with_area[-1, 1] = 1
    area = expected_states(with_area, inflow)[:, -1]
    effect = float(1 / abs(area).max())
    text = f"{linear_text(slope, inflow)}; R(0) = 1; dR = -{effect!r}*X1*R*dt"
    np.testing.assert_allclose(found_states(text, "R"), np.exp(-effect * area), rtol=1e-7)


def test_a_brief_pulse_after_a_dose_is_not_stepped_over():
    model = studies.written(
        "dose G; dG = -900*G*dt; dA = (900*G - 500*A)*dt; dR = A^2*dt; observe y ~ Normal(R, 1)"
    )
    table = studies.design(1, [0, 50, 100]).assign(amt=[0, 1, 0])
    area, _ = integrate.quad(lambda t: (2.25 * (np.exp(-500 * t) - np.exp(-900 * t))) ** 2, 0, 0.1)
    found = csaem.simulate(model, table, hidden=True, seed=1).R.iloc[-1]
    assert found == pytest.approx(area, rel=1e-7)


def test_a_transit_chain_is_stepped_but_its_first_state_is_not():
    model = studies.written(
        "k = Positive(2); G(0) = 1; dG = -k*G*dt; dT = k*(G - T)*dt; dA = (k*T - A)*dt;"
        "dR = (A - R^2)*dt; observe y ~ Normal(A + R, 1)"
    )
    system = Binding(model, studies.design(1, [1]), purpose="design").system()
    assert [s.name for s in system.states[-2:]] == ["T", "G"]
    assert (system.n_transit, system.n_closed) == (1, 1)
