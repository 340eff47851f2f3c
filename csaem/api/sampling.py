"""`csaem.sample`: a posterior with nothing to choose or tune."""

from typing import Any

from ..bayes.combining import POWERS
from ..bayes.mixing import FEWEST_DRAWS
from ..bayes.posterior import Posterior
from ..bayes.running import USUAL_DRAWS
from ..bayes.shards import Evidence, Part, sample_in
from ..bayes.study import Study
from ..circular.gibbs import Directions
from ..circular.model import ProjectedNormal
from ..data.binding.roles import Binding
from ..model.model import Model
from ..model.parameters import Values
from ..runtime.errors import ModelError
from ..runtime.executors import Pool
from ..runtime.options import one_of, require_size, thread_count, whole_number
from ..runtime.seeds import Seed


def sample(
    model: Model | ProjectedNormal,
    data: Any,
    *,
    draws: int | None = None,
    chains: int = 4,
    seed: int | None = None,
    start: Values | None = None,
    fixed: Values | None = None,
    X: Any = None,
    shards: int = 1,
    combine: str = "consensus",
    executor: Pool = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Posterior:
    """Draws from the posterior of a model with `prior` lines, or of a projected normal.

    data: what `read_data` returns, or anything that it takes; for a projected normal, angles.
    draws: for each of the `chains`, after a warm-up that lasts as long as it needs to. By default
        2,000; or where each is costly, as few as 500 if that is enough to converge.
    seed, start, fixed, threads, progress: as in `csaem.fit`.
    X: for a projected normal, covariates with a row for each angle.
    shards: splits the subjects or angles at random into so many, which are sampled apart.
    combine: "consensus" or "lisa".
    executor: a `concurrent.futures.Executor` or a Dask client, for the shards. By default they
        run on threads. The result does not depend on it.
    """
    part = Part(
        None if draws is None else whole_number(draws, "draws", least=FEWEST_DRAWS, most=10**7),
        whole_number(chains, "chains", least=1, most=1000),
        Seed.given(seed),
        threads if threads is None else thread_count(threads),
        progress,
    )
    shards = whole_number(shards, "shards", least=1, most=10_000)
    one_of(combine, "combine", POWERS)
    evidence: Evidence
    if isinstance(model, ProjectedNormal):
        if start is not None or fixed is not None:
            raise ModelError("A projected normal takes neither start nor fixed.")
        evidence = Directions.of(model, data, X)
    elif X is not None:
        raise ModelError(
            "X is for a projected normal. A model takes its covariates from the table."
        )
    else:
        evidence = Study.of(Binding(model, data), start, fixed)
    require_size((part.draws or USUAL_DRAWS) * part.chains * shards * len(evidence.ranges), "draws")
    return sample_in(evidence, part, shards, combine, executor)
