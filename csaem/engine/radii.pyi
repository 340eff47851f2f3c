from ..runtime.arrays import Floats
from .structs import Angles, SweepBatch

PADDING: int

def sample_angles(
    angles: Angles, state: Floats, radii: Floats, batch: SweepBatch, threads: int
) -> Floats: ...
