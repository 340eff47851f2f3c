"""Times the `particles` package on the growth model. It needs NumPy 1, and so a Python of its own.

Takes the number of particles and then the measurements; prints CPU seconds and the log-likelihood.
"""

import sys
import time

import numpy as np
from particles import SMC
from particles.distributions import Normal
from particles.state_space_models import Bootstrap, StateSpaceModel


class GrowthModel(StateSpaceModel):
    def PX0(self):
        return Normal(0, np.sqrt(5))

    def PX(self, step, old):
        return Normal(old * (0.5 + 25 / (1 + old**2)) + 8 * np.cos(1.2 * step + 1.2), np.sqrt(10))

    def PY(self, step, old, new):
        return Normal(0.05 * new**2, np.sqrt(10))


def timed(count: int, y: list[float]) -> tuple[float, float]:
    began = time.process_time()
    run = SMC(fk=Bootstrap(ssm=GrowthModel(), data=y), N=count, ESSrmin=1, collect="off")
    run.run()
    return time.process_time() - began, run.logLt


count = int(sys.argv[1])
print(*min(timed(count, [*map(float, sys.argv[2:])]) for _ in range(3 if count > 1000 else 12)))
