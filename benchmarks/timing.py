"""What the benchmarks share."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

ROOT = Path(__file__).resolve().parents[1]
EXAMPLES = ROOT / "examples"

Result = TypeVar("Result")


def best_cpu_time(work: Callable[[], Result], repeats: int = 4) -> tuple[float, Result]:
    seconds = []
    for _ in range(repeats):
        began = time.process_time()
        result = work()
        seconds.append(time.process_time() - began)
    return min(seconds), result


def by_the_clock(work: Callable[[], object], repeats: int) -> float:
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    return min(seconds)
