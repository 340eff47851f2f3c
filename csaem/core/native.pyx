"""Holds the compiled kernels, chooses their instruction set, and offers their maths on arrays."""

import numpy as np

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


def draw(uint64_t key, int64_t count, *, bint normal):
    """Standard normal or uniform draws from the streams of `key`."""
    out = np.empty(count)
    chosen.draw(key, normal, count, <double *>address(out, float, (count,)))
    return out
