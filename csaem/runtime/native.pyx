"""Holds the compiled kernels, chooses their instruction set, and offers their maths on arrays."""

from cpython.exc cimport PyErr_CheckSignals

from contextvars import ContextVar

import numpy as np

# Only the main thread hears Ctrl-C. Another's work stops when the event that it has here is set.
STOP = ContextVar("stop", default=None)

cdef const cs_kernels *chosen = cs_supported_kernels(0)


cdef const cs_kernels *kernels() noexcept nogil:
    return chosen


cdef extern from "Python.h":
    Py_buffer *PyMemoryView_GET_BUFFER(object)


cdef void *address(array, dtype, tuple shape) except NULL:
    """Where an array's numbers lie, once it is known to be laid out as a kernel expects."""
    view = memoryview(array)
    if array.dtype != dtype or view.shape != shape or not view.c_contiguous:
        raise ValueError(f"expected contiguous {np.dtype(dtype)} of shape {shape}")
    return PyMemoryView_GET_BUFFER(view).buf


cdef double *doubles(array, int64_t a, int64_t b=-1, int64_t c=-1, int64_t d=-1) except NULL:
    """An input's numbers, checked against the lengths of its axes."""
    return <double *>address(array, float, tuple([n for n in (a, b, c, d) if n >= 0]))


cdef double *output(array) except NULL:
    return <double *>address(array, float, array.shape)


cdef int interrupted() except -1 with gil:
    stop = STOP.get()
    if stop is not None and stop.is_set():
        raise KeyboardInterrupt
    return PyErr_CheckSignals()


cdef cs_thread_pool thread_pool_of(int threads) noexcept:
    cdef cs_thread_pool pool
    pool.threads, pool.interrupted = threads, interrupted
    return pool


cdef int check(int status) except -1:
    if status == CS_NO_MEMORY:
        raise MemoryError
    return -1 if status == CS_INTERRUPTED else interrupted()  # its exception is pending


cdef load_sweep_batch(cs_sweep_batch *s, batch, int64_t chains, int64_t coordinates):
    """Returns the array that is to get the draws."""
    s.chains, s.draws, s.thin = chains, batch.draws, max(batch.thin, 1)
    s.first_sweep, s.key = max(batch.first_sweep, 0), batch.key
    draws = np.empty((chains, s.draws, coordinates))
    s.u = output(draws)
    return draws


def instruction_sets():
    """The instruction sets that this processor runs, fastest first."""
    names = []
    while cs_supported_kernels(len(names)):
        names.append(cs_supported_kernels(len(names)).name.decode())
    return names


def use_instruction_set(name):
    """Makes later work use one of `instruction_sets()`. The fastest is the default."""
    global chosen
    if name not in instruction_sets():
        raise ValueError(f"this processor runs {', '.join(instruction_sets())}, not {name!r}")
    chosen = cs_supported_kernels(instruction_sets().index(name))


def _list_operations():
    codes = {}
    while cs_operation_name(len(codes)):
        name = cs_operation_name(len(codes)).decode()
        codes[name] = len(codes)
    return codes


OPCODES = _list_operations()


def apply(operation, a, b=0.0, c=0.0):
    """One of the tape's operations, element by element."""
    a, b, c = [np.array(x, dtype=float, order="C") for x in np.broadcast_arrays(a, b, c)]
    out = np.empty_like(a)
    chosen.apply(
        OPCODES[operation], out.size, <double *>address(a, float, out.shape),
        <double *>address(b, float, out.shape), <double *>address(c, float, out.shape),
        <double *>address(out, float, out.shape),
    )
    return out


def draw(uint64_t key, int64_t count, *, bint normal, bint quick=False):
    """Standard normal or uniform draws from the streams of `key`. Particles use quick normals."""
    out = np.empty(count)
    chosen.draw(key, normal + (normal and quick), count, <double *>address(out, float, (count,)))
    return out


def scalar_steps(double slope, double offset, double diffusion, gaps):
    """F, c and Q, along a new last axis, of dX = (slope X + offset) dt + sqrt(diffusion) dW."""
    cdef double[3] system = [slope, offset, diffusion]
    gaps = np.array(gaps, dtype=float, order="C")
    steps = np.empty((*gaps.shape, 3))
    chosen.scalar_steps(
        system, gaps.size, <double *>address(gaps, float, gaps.shape),
        <double *>address(steps, float, steps.shape),
    )
    return steps


def scalar_paths(double start, steps, uint64_t key, int64_t count):
    """Paths[steps][count] of X -> F X + c + N(0, Q)."""
    paths = np.empty((len(steps), count))
    chosen.scalar_paths(
        start, len(steps), <double *>address(steps, float, (len(steps), 3)), key, count,
        <double *>address(paths, float, paths.shape),
    )
    return paths


def resample(weights, uint64_t key, int32_t count, *, bint systematic):
    """Ancestors, in order."""
    running = np.cumsum(weights, dtype=float)
    cdef int32_t n = len(running)
    if not (n and np.min(weights) >= 0 and 1e-200 < running[n - 1] < np.inf):
        raise ValueError("the weights must not be negative, and must have a positive, finite sum.")
    ancestors = np.empty(count, np.int32)
    uniforms = draw(key, 1 if systematic else count, normal=False)
    cdef double[::1] sums = running, u = uniforms
    cdef int32_t[::1] out = ancestors
    if systematic:
        chosen.resample_systematic(n, &sums[0], u[0], count, &out[0])
    else:
        chosen.resample_multinomial(n, &sums[0], &u[0], count, &out[0])
    return ancestors
