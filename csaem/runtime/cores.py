"""How many cores this process may use. joblib knows too, but takes as long to import as a fit."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

# In a control group of version 2, and of version 1: the time allowed, and the period.
QUOTA_FILES = (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])


def usable_cores() -> int:
    own = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(own, cpu_quota()))


@cache
def cpu_quota(root: Path = Path("/")) -> float:
    """In cores: the least that the process's control group, or any above it, allows."""
    quotas, lines = [math.inf], []
    with suppress(OSError):
        lines = (root / "proc/self/cgroup").read_text(errors="replace").splitlines()
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if not controllers or "cpu" in controllers.split(","):
            mount, group = root / "sys/fs/cgroup" / ("cpu" if controllers else ""), Path(path[1:])
            for folder in group, *group.parents:
                with suppress(OSError, ValueError):  # no limit is "max", or -1
                    files = (mount / folder / name for name in QUOTA_FILES[bool(controllers)])
                    allowed, period = map(int, " ".join(x.read_text() for x in files).split())
                    quotas += [allowed / period] * (allowed > 0)
    return min(quotas)
