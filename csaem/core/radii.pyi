from .layout import Angles, Floats, Stint

PADDING: int

def sample_angles(
    angles: Angles, state: Floats, radii: Floats, stint: Stint, threads: int
) -> Floats: ...
