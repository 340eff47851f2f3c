"""The projected normal's Gibbs sampler, which src_c/mcmc/radii.h describes."""

from libc.stdint cimport int64_t

from ..runtime.native cimport *

PADDING = 64  # the length of a column is a multiple of this


def sample_angles(angles, state, radii, batch, int threads):
    """Advances `state` and `radii` in place, and returns the states[chains][draws][2 k + 2]."""
    cdef cs_angles a
    cdef cs_sweep_batch s
    cdef cs_thread_pool pool = thread_pool_of(threads)
    cdef int k = len(angles.gram), status
    cdef int64_t chains = len(state)
    a.count, a.padded, a.n_columns = angles.size, angles.columns.shape[1], k
    a.is_general, a.precision, a.prior_power = angles.is_general, angles.precision, angles.prior_power
    if a.padded % PADDING or not k or not 1 + 2 * a.is_general <= a.count <= a.padded:
        raise ValueError("the angles are too few, or are not padded")
    a.columns, a.gram = doubles(angles.columns, 2 + k, a.padded), doubles(angles.gram, k, k)
    cdef double *states = doubles(state, chains, 2 * k + 2)
    cdef double *lengths = doubles(radii, chains, a.padded)
    draws = load_sweep_batch(&s, batch, chains, 2 * k + 2)
    with nogil:
        status = kernels().sample_angles(&pool, &a, states, lengths, &s)
    check(status)
    return draws
