from ..runtime.arrays import Floats
from .structs import Angles, Stint

PADDING: int

def sample_angles(
    angles: Angles, state: Floats, radii: Floats, stint: Stint, threads: int
) -> Floats: ...
