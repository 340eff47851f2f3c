import pytest
from hypothesis import settings

from csaem.estimation import quadrature as estimation
from csaem.likelihood import routing
from csaem.runtime import native

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.register_profile("long", settings.get_profile("seeded"), max_examples=10_000)
settings.load_profile("seeded")


@pytest.fixture(params=native.instruction_sets())
def instruction_set(request):
    native.use_instruction_set(request.param)
    yield request.param
    native.use_instruction_set(native.instruction_sets()[0])


def take_route(monkeypatch, name):
    for module in estimation, routing:
        monkeypatch.setattr(module, "is_cheaper", lambda *_: name == "quadrature")
    return name


@pytest.fixture(params=["quadrature", "particles"])
def either_route(request, monkeypatch):
    """A model with one noisy state takes each route in turn, whatever they cost."""
    return take_route(monkeypatch, request.param)


@pytest.fixture
def by_particles(monkeypatch):
    take_route(monkeypatch, "particles")


@pytest.fixture
def by_quadrature(monkeypatch):
    take_route(monkeypatch, "quadrature")


KERNELS = "calculus censoring instruction_sets kalman metropolis ode ou quadrature vector_maths"


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.stem.removeprefix("test_") in KERNELS.split():
            item.add_marker(pytest.mark.kernels)
