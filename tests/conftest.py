import pytest
from hypothesis import settings

from csaem.runtime import native

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.register_profile("long", settings.get_profile("seeded"), max_examples=10_000)
settings.load_profile("seeded")


@pytest.fixture(params=native.instruction_sets())
def instruction_set(request):
    native.use_instruction_set(request.param)
    yield request.param
    native.use_instruction_set(native.instruction_sets()[0])


KERNELS = "calculus censoring instruction_sets kalman metropolis ode ou vector_maths"


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.stem.removeprefix("test_") in KERNELS.split():
            item.add_marker(pytest.mark.kernels)
