"""The thresholds by which a fit decides, each with its reason.

Differences are in log-likelihood, and distances on the log or logit scale, unless it says
otherwise.
"""

from typing import NamedTuple


class Tolerances(NamedTuple):
    # The errors that are aimed at. `precision=` divides them.
    quadrature_value: float = 0.03  # Gauss-Hermite rules overstate their error, and are cheap
    sampled_value: float = 0.1  # a twentieth of a likelihood-ratio test's threshold, 1.92
    subject_value: float = 0.01  # a larger error for each subject means unreliable weights
    large_study: int = 200  # subjects, past which the value's aim grows as their square root
    long_series: int = 1000  # measurements, past which it grows likewise under particles
    score: float = 0.05  # of the worst estimate, in standard errors; it costs half its square
    sampled_score: float = 0.06  # sampling costs far more for each digit
    particle_score: float = 0.08  # and particles more again
    variance: float = 0.05  # relative, of the worst estimate; half as much in its standard error
    sampled_variance: float = 0.08  # sampling again costs more
    particle_variance: float = 0.07  # a little less, since the errors of particles are skewed
    firm_se: float = 0.25  # past this, a Wald interval is poor anyway, so that aim is relaxed
    widest_se: float = 0.63  # errors in a less determined direction are judged as if it had this
    slack: float = 1.25  # errors are themselves estimated, so one just over its aim passes
    failing_ratio: float = 3.0  # a fit that misses an aim by more has not converged
    audited_scale: float = 0.3  # a change in an SD that can raise a lesser mode's log weight by 10

    # What finer sub-steps or a tighter solver may change.
    ode: float = 1e-5  # relative, in each step; the check tightens it where that matters
    laplace_ode: float = 1e-8  # for its own standard errors, whose differences magnify errors
    screening_ode: float = 3e-4  # enough to rank starts
    step_shift: float = 0.1  # the loss from the maximum's movement
    mesh: float = 0.01  # the change that the quadrature filter's finer mesh may make, in all
    first_step_rise: float = 0.3  # the change in the value, for the first steps under quadrature
    step_rise: float = 4.0  # the change in the value, in aims; finer steps leave a third of it

    # The optimiser.
    settled: float = 1e-6  # a Newton decrement that counts as zero
    stepped_settled: float = 3e-5  # the same with sub-steps, whose own error moves a maximum more
    near: float = 3e-4  # a decrement from which one unchecked step reaches the maximum
    last_decrement: float = 0.1  # under noise, a smaller rise is too small to check
    last_length: float = 0.2  # so short a step keeps to the quadratic model
    informed_shift: float = 0.12  # in standard errors; after a longer move, they are measured again
    negligible: float = 0.02  # a decrement that will do if no step raises the value
    resolution: float = 0.002  # a difference so small that the data do not mind it
    sampled_resolution: float = 0.02  # or that sampling cannot show it
    # The variance inflation factor past which a parameter may not be identifiable.
    inflation: float = 300.0
    least_inflation: float = 15.0  # or so much, if a slope could account for the curvature
    score_loss: float = 0.02  # what its error may cost a parameter; twice what the aims allow
    surprise: float = 0.5  # a change in the value, beyond its errors, that reopens the search

    # Scattered starts.
    screening_mode: float = 0.02  # the decrement at which a subject's mode will do
    laplace_bias: float = 30.0  # a difference that the approximation's bias does not explain
    subject_bias: float = 0.3  # and what each subject adds to that
    gaussian_error: float = 0.5  # the extended Kalman filter's largest usable error for a subject
    screened: float = 0.01  # the decrement at which starts can be ranked
    quadrature_error: float = 0.15  # the same, where the quadrature filter is the alternative
    higher: float = 0.04  # beats a result with an undetermined parameter, which may be a plateau
    progress: float = 3.5  # earns another round; a noisy approximation varies by less
    much_higher: float = 5.0  # beats any result; swapped rates seldom differ by so much
    undetermined_se: float = 2.0  # a rate or volume with a larger one is undetermined


TOLERANCES = Tolerances()


class Needs(NamedTuple):
    """What a refit must deliver, where only part of its result is used. `score` and `information`
    multiply the errors that are aimed at."""

    score: float = 1.0
    information: float = 1.0
    settled: float = TOLERANCES.settled
    has_value: bool = True  # whether the log-likelihood is reported, and so must be precise


EVERYTHING = Needs()
