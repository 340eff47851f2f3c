"""Runs independent tasks here, on a `concurrent.futures.Executor`, or on a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, as_completed
from typing import Any, TypeVar

T = TypeVar("T")
Pool = Any  # an Executor, a Dask client, or None


def completed(
    work: Callable[[Any], T], tasks: Sequence[Any], pool: Pool
) -> Iterator[tuple[int, T]]:
    """Each task's place and result, as they finish."""
    if pool is None:
        yield from ((place, work(task)) for place, task in enumerate(tasks))
        return
    executor = pool.get_executor(pure=False) if hasattr(pool, "get_executor") else pool
    if not isinstance(executor, Executor):
        raise ValueError("executor must be a concurrent.futures.Executor or a Dask client.")
    futures = {}
    try:
        for place, task in enumerate(tasks):
            futures[executor.submit(work, task)] = place
        for future in as_completed(futures):
            yield futures[future], future.result()
    finally:
        for future in futures:
            future.cancel()
