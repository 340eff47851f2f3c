"""The projected normal as a model to sample."""

from dataclasses import dataclass

from ..runtime.options import one_of, positive_number
from .angles import units_called
from .distribution import COVARIANCES


@dataclass(frozen=True)
class ProjectedNormal:
    """For `csaem.sample`, which draws mu1 and mu2, and with `X=` their slopes on each covariate.

    prior_sd: of the normal priors, about 0, of the mean at the covariates' averages, and of its
        change for one SD of each.
    covariance: "identity", or "general" for [[s², rho s], [rho s, 1]], where log s has a standard
        normal prior and rho a uniform one.
    units: of the angles: "radians", "degrees", "compass" or "hours".
    """

    prior_sd: float = 10.0
    covariance: str = "identity"
    units: str = "radians"

    def __post_init__(self) -> None:
        if not 1e-100 < positive_number(self.prior_sd, "prior_sd") < 1e100:
            raise ValueError("prior_sd must lie between 1e-100 and 1e100.")
        one_of(self.covariance, "covariance", COVARIANCES)
        units_called(self.units)

    @property
    def is_general(self) -> bool:
        return self.covariance == "general"
