"""A program and its events, ready for the kernels.

Each method checks its arrays and runs one kernel over the subjects without the GIL. The kernels'
own files in src_c say what they compute.
"""

from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport int32_t, int64_t, uint64_t

from .native cimport *

import numpy as np


cdef int interrupted() except -1 with gil:
    return PyErr_CheckSignals()


cdef int check(int status) except -1:
    if status == CS_NO_MEMORY:
        raise MemoryError
    return -1 if status == CS_INTERRUPTED else 0  # the signal handler's exception is pending


cdef double *doubles(array, int64_t a, int64_t b=-1, int64_t c=-1, int64_t d=-1) except NULL:
    """An input's numbers, checked against the lengths of its axes."""
    return <double *>address(array, float, tuple([n for n in (a, b, c, d) if n >= 0]))


cdef double *output(array) except NULL:
    return <double *>address(array, float, array.shape)


cdef int64_t *indices(array, int64_t limit) except NULL:
    if len(array) and not 0 <= array.min() <= array.max() < limit:
        raise IndexError(f"indices must lie below {limit}")
    return <int64_t *>address(array, np.int64, (len(array),))


cdef class Engine:
    cdef cs_problem problem
    cdef const cs_kernels *run
    cdef cs_section *sections
    cdef readonly object program, events
    cdef readonly int64_t n_subjects, n_rows
    cdef readonly int n_effects

    def __cinit__(self, program, events, int threads):
        self.run = kernels()
        self.program, self.events = program, events
        self.n_subjects, self.n_rows = len(events.start_time), len(events.time)
        self.n_effects = program.n_effects
        self.problem.crew.threads = threads
        self.problem.crew.interrupted = interrupted
        self.load_program(&self.problem.program, program)
        self.load_events(&self.problem.events, events)

    def __dealloc__(self):
        PyMem_Free(self.sections)

    cdef load_program(self, cs_program *p, program):
        p.n_parameters, p.n_effects = program.n_parameters, program.n_effects
        p.n_fixed, p.n_varying = program.n_fixed, program.n_varying
        p.n_states, p.n_noisy, p.n_outputs = program.n_states, program.n_noisy, program.n_outputs
        p.n_constants, p.n_registers = len(program.constants), program.n_registers
        p.steady, p.discrete, p.nonlinear = program.steady, program.discrete, program.nonlinear
        p.constants = doubles(program.constants, p.n_constants)
        self.sections = <cs_section *>PyMem_Calloc(len(program.sections), sizeof(cs_section))
        if not self.sections:
            raise MemoryError
        p.sections = self.sections
        cdef int i
        for i, (code, results) in enumerate(program.sections):
            self.sections[i].n_code, self.sections[i].n_results = len(code), len(results)
            self.sections[i].code = <cs_instruction *>address(code, np.int32, (len(code), 5))
            self.sections[i].results = <int32_t *>address(results, np.int32, (len(results),))

    cdef load_events(self, cs_events *e, events):
        cdef cs_program *p = &self.problem.program
        if len(events.first_row) != self.n_subjects + 1 or np.diff(events.first_row).min() < 1:
            raise ValueError("every subject needs a row")
        e.n_subjects = self.n_subjects
        e.first_row = indices(events.first_row, self.n_rows + 1)
        e.start_time = doubles(events.start_time, self.n_subjects)
        e.fixed = doubles(events.fixed, self.n_subjects, p.n_fixed)
        e.time = doubles(events.time, self.n_rows)
        e.gap = doubles(events.gap, self.n_rows)
        e.varying = doubles(events.varying, self.n_rows, p.n_varying)
        e.values = doubles(events.values, self.n_rows, p.n_outputs)

    cdef double *parameters(self, theta) except NULL:
        return doubles(theta, self.problem.program.n_parameters)

    cdef double *draws(self, eta) except NULL:
        if not eta.shape[1]:
            raise ValueError("every subject needs a draw")
        return doubles(eta, self.n_subjects, eta.shape[1], self.n_effects)

    cdef double *one_draw(self, eta) except NULL:
        return doubles(eta, self.n_subjects, self.n_effects)

    cdef load_points(self, cs_points *p, points):
        cdef int size = self.problem.program.n_parameters
        p.count, p.n_groups = len(points.theta), len(points.anchor)
        p.theta = doubles(points.theta, p.count, size)
        p.anchor = doubles(points.anchor, p.n_groups, size)
        p.guide = NULL if points.guide is None else doubles(points.guide, p.n_groups, size)
        p.group = <int32_t *>address(points.group, np.int32, (p.count,))
        if not p.count or any([not 0 <= p.group[i] < p.n_groups for i in range(p.count)]):
            raise IndexError("every point needs a group")

    def conditional(self, theta, eta):
        """The log-likelihood given each of eta[subjects][draws][effects]."""
        cdef double *at = self.parameters(theta)
        cdef double *effects = self.draws(eta)
        cdef int count = eta.shape[1], status
        loglik = np.empty((self.n_subjects, count))
        cdef double *out = output(loglik)
        with nogil:
            status = self.run.conditional(&self.problem, at, count, effects, out)
        check(status)
        return loglik

    def predict(self, theta, eta):
        """[rows][outputs][3]: a measurement's mean and SD given earlier ones; 1 while possible."""
        cdef double *at = self.parameters(theta)
        cdef double *effects = self.one_draw(eta)
        moments = np.empty((self.n_rows, self.program.n_outputs, 3))
        cdef double *out = output(moments)
        cdef int status
        with nogil:
            status = self.run.predict(&self.problem, at, effects, out)
        check(status)
        return moments

    def simulate(self, theta, eta, uint64_t key):
        """Drawn states[rows][states], and the measurements' locations and scales given them."""
        cdef double *at = self.parameters(theta)
        cdef double *effects = self.one_draw(eta)
        states = np.empty((self.n_rows, self.program.n_states))
        moments = np.empty((self.n_rows, self.program.n_outputs, 2))
        cdef double *path = output(states)
        cdef double *out = output(moments)
        cdef int status
        with nogil:
            status = self.run.simulate(&self.problem, at, effects, key, path, out)
        check(status)
        return states, moments

    def particle_filter(self, theta, particles):
        """Each subject's estimated log-likelihood. The arrays in `particles` are filled in."""
        cdef double *at = self.parameters(theta)
        cdef cs_particles p
        cdef int n = self.problem.program.n_states, status
        p.count, p.is_guided, p.threshold, p.key, summaries, path = particles
        if p.count < 1:
            raise ValueError("a filter needs a particle")
        loglik = np.empty(self.n_subjects)
        p.loglik = output(loglik)
        p.summaries = NULL if summaries is None else doubles(summaries, self.n_rows, n + 1)
        p.path = NULL if path is None else doubles(path, self.n_rows, n + self.n_effects)
        with nogil:
            status = self.run.particle_filter(&self.problem, at, &p)
        check(status)
        return loglik

    def effects(self, theta, eta):
        """The effects on their declared scales."""
        cdef double *at = self.parameters(theta)
        cdef double *effects = self.one_draw(eta)
        values = np.empty_like(eta)
        cdef double *out = self.one_draw(values)
        cdef int status
        with nogil:
            status = self.run.effects(&self.problem, at, effects, out)
        check(status)
        return values

    def carry(self, old, new, eta):
        """The deviates that give, under `new`, the effects that `eta` gave under `old`."""
        cdef double *source = self.parameters(old)
        cdef double *target = self.parameters(new)
        carried = eta.copy()
        cdef double *out = self.draws(carried)
        cdef int count = eta.shape[1], status
        with nogil:
            status = self.run.carry(&self.problem, source, target, count, out)
        check(status)
        return carried

    def metropolis(self, theta, chains, int steps, double adaptation, uint64_t key):
        """Advances the chains in place."""
        cdef double *at = self.parameters(theta)
        cdef cs_chains c
        cdef int d = self.n_effects, status
        c.eta, c.count = self.draws(chains.eta), chains.eta.shape[1]
        c.spread = doubles(chains.spread, self.n_subjects, c.count, d, d)
        c.loglik = doubles(chains.loglik, self.n_subjects, c.count)
        with nogil:
            status = self.run.metropolis(&self.problem, at, &c, steps, adaptation, key)
        check(status)

    def complete(self, points, eta):
        """The complete-data log-likelihood at each point, averaged over the draws."""
        cdef cs_points p
        self.load_points(&p, points)
        cdef double *effects = self.draws(eta)
        cdef int count = eta.shape[1], status
        total = np.empty(p.count)
        cdef double *out = output(total)
        with nogil:
            status = self.run.complete(&self.problem, &p, count, effects, out)
        check(status)
        return total

    def climb(self, theta, subjects, centre, root):
        """The centres, roots and heights of the peaks reached from the given ones."""
        cdef double *at = self.parameters(theta)
        cdef int64_t *listed = indices(subjects, self.n_subjects)
        cdef int64_t n = len(subjects)
        cdef int d = self.n_effects, status
        centre, root, height = centre.copy(), root.copy(), np.empty(n)
        cdef double *centres = doubles(centre, n, d)
        cdef double *roots = doubles(root, n, d, d)
        cdef double *heights = doubles(height, n)
        with nogil:
            status = self.run.climb(&self.problem, at, n, listed, centres, roots, heights)
        check(status)
        return centre, root, height

    def integrate(self, points, peaks, reshape, rule, which):
        """Each listed peak's log-likelihood at each point, and its moments at the first."""
        cdef cs_points p
        cdef cs_peaks k
        cdef cs_rule r
        cdef int d = self.n_effects, status
        self.load_points(&p, points)
        k.centre, k.count = self.draws(peaks.centre), peaks.centre.shape[1]
        k.root = doubles(peaks.root, self.n_subjects, k.count, d, d)
        k.log_mass = doubles(peaks.log_mass, self.n_subjects, k.count)
        cdef double *maps = doubles(reshape, self.n_subjects, d, d + 1)
        r.count, r.key = rule.nodes.shape[1], rule.key
        if not r.count:
            raise ValueError("a rule needs a node")
        r.nodes = doubles(rule.nodes, d, r.count)
        r.log_weight = NULL if rule.log_weight is None else doubles(rule.log_weight, r.count)
        cdef int64_t *listed = indices(which, self.n_subjects * k.count)
        cdef int64_t n = len(which)
        loglik, moments = np.empty((n, p.count)), np.empty((n, d + 1, d))
        cdef double *out = output(loglik)
        cdef double *sums = output(moments)
        with nogil:
            status = self.run.integrate(&self.problem, &p, &k, maps, &r, n, listed, out, sums)
        check(status)
        return loglik, moments
