/* Forward filtering with backward sampling: a path given the data and the effects, drawn exactly
 * wherever the Gaussian filter is exact. */
#pragma once
#include "filters/gaussian.h"
#include "simd/random.h"

/* What is kept of a row, for one vector: the filtered mean[n]; and the joint distribution of the
 * next row's noisy states and its own, as the first's mean[m] and a covariance[2 m][2 m]. */
INLINE int memory_size(int n, int m) { return n + m + 4 * m * m; }

typedef struct {
    gaussian gaussian;
    int n_lanes;
    double *memory; /* [rows][size][n_lanes], so that a long series pays for no idle lanes */
    vd *row;        /* [vectors][size]: the row in hand */
    vd *cross;      /* [vectors][m][m]: the covariance of the states with those on the last row */
    lanes *z;
} smoother;

static smoother *open_smoother(const cs_problem *problem, int n_lanes, cs_worker *worker) {
    int n = problem->program.n_states, m = problem->program.n_noisy;
    smoother *o = SCRATCH(worker, smoother, 1);
    open_gaussian(&o->gaussian, problem, worker);
    int size = memory_size(n, m);
    o->n_lanes = n_lanes, o->row = SCRATCH(worker, vd, VECTORS * size);
    o->memory = SCRATCH(worker, double, problem->events.most_rows *size *n_lanes + WIDTH);
    o->cross = SCRATCH(worker, vd, VECTORS * m * m);
    o->z = SCRATCH(worker, lanes, m);
    return o;
}

INLINE vd_unaligned *memory_of(smoother *o, int64_t j, int size, int i, int v) {
    return (vd_unaligned *)(o->memory + (j * size + i) * o->n_lanes + v * WIDTH);
}

/* Rows must be kept in order: a vector's idle lanes fall on numbers that are written later. */
INLINE void keep_row(smoother *o, int64_t j, int size) {
    for (int i = 0; i < size; i++)
        for (int v = 0; v < block_of(&o->gaussian.steps)->n_vectors; v++)
            *memory_of(o, j, size, i, v) = o->row[v * size + i];
}

INLINE void filter_forwards(smoother *o, int first_output, int m) {
    stepper *s = &o->gaussian.steps;
    block *b = block_of(s);
    int n = s->n, size = memory_size(n, m);
    start_steps(s);
    for (int64_t j = 0; j < b->n_rows; j++) {
        while (next_step(s, j)) {
            gaussian_step(s, o->gaussian.tangents);
            for (int v = 0; j && v < b->n_vectors; v++) {
                vd *cross = o->cross + v * m * m;
                multiply(m, o->gaussian.tangents + v * tangent_size(m, s->q), m, cross, s->scratch);
                for (int i = 0; i < m * m; i++) cross[i] = s->scratch[i];
            }
        }
        for (int v = 0; j && v < b->n_vectors; v++) {
            vd *mean = o->row + v * size + n, *joint = mean + m;
            for (int i = 0; i < m; i++) {
                mean[i] = b->states[i].v[v];
                for (int k = 0; k < m; k++) {
                    joint[i * 2 * m + k] = s->filter.covariance[(v * m + i) * m + k];
                    joint[(m + k) * 2 * m + i] = o->cross[(v * m + i) * m + k];
                }
            }
        }
        if (j) keep_row(o, j - 1, size);
        for (int output = first_output; output < b->program->n_outputs; output++)
            gaussian_measure(&o->gaussian, j, output);
        for (int v = 0; v < b->n_vectors; v++) {
            vd *memory = o->row + v * size, *joint = memory + n + m;
            for (int i = 0; i < n; i++) memory[i] = b->states[i].v[v];
            for (int i = n; i < size; i++) memory[i] = splat(0);
            for (int i = 0; i < m * m; i++)
                joint[(m + i / m) * 2 * m + m + i % m] = o->cross[v * m * m + i] =
                    s->filter.covariance[v * m * m + i];
        }
        const int32_t *kept = leave_row(s, j);
        apply_resets(s, kept, s->filter.covariance, 1);
        apply_resets(s, kept, o->cross, 0);
    }
    keep_row(o, b->n_rows - 1, size);
}

/* The Cholesky factor of the joint covariance turns the later states into normals; with fresh ones,
 * these give the earlier states. After the last row there is nothing, with a covariance of 0.
 *
 * `x` holds the later states' departure from their prediction, and is left with the earlier states'
 * departure from their filtered mean. `z` has the fresh normals in its second half. */
INLINE void step_backwards(int m, const vd *chol, vd *z, vd *x) {
    for (int i = 0; i < m; i++) {
        const vd *own = chol + i * 2 * m;
        z[i] = keep(MASK(own[i] != 0), (x[i] - inner(i, own, z)) / own[i]);
    }
    for (int i = 0; i < m; i++) x[i] = inner(2 * m, chol + (m + i) * 2 * m, z);
}

/* Takes one vector's states back to row `j`, by the normals in `o->z`. The factor is left in the
 * stepper's scratch. */
INLINE void move_backwards(smoother *o, int64_t j, int v, int m) {
    stepper *s = &o->gaussian.steps;
    lanes *states = block_of(s)->states;
    vd *chol = s->scratch, *z = chol + 4 * m * m, *x = z + 2 * m;
    vd *filtered = o->row, *predicted = filtered + s->n;
    for (int i = 0, size = memory_size(s->n, m); i < size; i++)
        filtered[i] = *memory_of(o, j, size, i, v);
    semidefinite_cholesky(2 * m, predicted + m, chol);
    for (int i = 0; i < m; i++) x[i] = states[i].v[v] - predicted[i], z[m + i] = o->z[i].v[v];
    step_backwards(m, chol, z, x);
    for (int i = 0; i < s->n; i++) states[i].v[v] = filtered[i] + (i < m ? x[i] : splat(0));
}

INLINE void draw_backwards(smoother *o, streams *random, int64_t j, int m) {
    for (int i = 0; i < m; i++) draw_normal(random, o->z + i);
    for (int v = 0; v < block_of(&o->gaussian.steps)->n_vectors; v++) move_backwards(o, j, v, m);
}

/* The Rauch-Tung-Striebel step for factor[m][m], the Cholesky factor of the smoothed covariance.
 * It follows `move_backwards` for the same vector. */
static void smooth_factor(smoother *o, vd *factor) {
    stepper *s = &o->gaussian.steps;
    int m = s->m;
    vd *chol = s->scratch, *z = chol + 4 * m * m, *x = z + 2 * m, *covariance = x + m;
    memset(covariance, 0, sizeof(vd) * (size_t)(m * m));
    for (int k = 0; k < 2 * m; k++) { /* the later factor's columns, and then the fresh normals */
        for (int i = 0; i < m; i++)
            x[i] = k < m && k <= i ? factor[i * m + k] : splat(0), z[m + i] = splat(k == m + i);
        step_backwards(m, chol, z, x);
        for (int i = 0; i < m * m; i++) covariance[i] += x[i / m] * x[i % m];
    }
    semidefinite_cholesky(m, covariance, factor);
}

/* For a block with one lane for each subject, sets 1 + m paths: the smoothed means, and then those
 * plus each column of the Cholesky factor of that row's smoothed covariance. */
static void smooth_paths(smoother *o, path_view paths) {
    stepper *s = &o->gaussian.steps;
    block *b = block_of(s);
    int m = s->m;
    lanes shifted;
    filter_forwards(o, 0, m);
    memset(o->z, 0, sizeof(lanes) * (size_t)m);
    for (int64_t j = b->n_rows - 1; j >= 0; j--) {
        for (int v = 0; v < b->n_vectors; v++)
            move_backwards(o, j, v, m), smooth_factor(o, o->cross + v * m * m);
        for (int k = -1; k < m; k++)
            for (int i = 0; i < s->n; i++) {
                int is_moved = 0 <= k && k <= i && i < m;
                for (int v = 0; v < b->n_vectors; v++)
                    shifted.v[v] =
                        b->states[i].v[v] + (is_moved ? o->cross[(v * m + i) * m + k] : splat(0));
                record(b, j, &shifted, paths.at + (k + 1) * paths.stride + i, s->n);
            }
    }
}

/* For a block with one lane for each subject, sets path[rows * stride]. Outputs before
 * `first_output` are ignored. */
static void draw_path(smoother *o, streams *random, int first_output, double *path, int stride) {
    stepper *s = &o->gaussian.steps;
    block *b = block_of(s);
    s->m == 1 ? filter_forwards(o, first_output, 1) : filter_forwards(o, first_output, s->m);
    for (int64_t j = b->n_rows - 1; j >= 0; j--) {
        s->m == 1 ? draw_backwards(o, random, j, 1) : draw_backwards(o, random, j, s->m);
        for (int i = 0; i < s->n; i++) record(b, j, b->states + i, path + i, stride);
    }
}
