/* The Gaussian filter for any model: an iterated extended Kalman filter.
 *
 * It is exact when no state is noisy, and when the dynamics are linear and each output is normal or
 * free of the noisy states. Otherwise it only shows where to put nodes and particles.
 */
#pragma once
#include "dynamics/reinit.h"

enum { RELINEARISATIONS = 4 };

typedef struct {
    stepper steps;
    vd *tangents, *lines; /* one for each vector */
    lanes *predicted;     /* [m] */
} gaussian;

static void open_gaussian(gaussian *g, const cs_problem *problem, cs_worker *worker) {
    stepper *s = &g->steps;
    open_stepper(s, problem, worker);
    g->tangents = SCRATCH(worker, vd, VECTORS * (tangent_size(s->m, s->q) + line_size(s->m)));
    g->lines = g->tangents + VECTORS * tangent_size(s->m, s->q);
    g->predicted = SCRATCH(worker, lanes, s->m);
}

/* Moves the states from their prediction to where the lines put them. The last time, it also
 * updates the covariance, and adds what turns the density at the states into Laplace's integral. */
static void follow_lines(gaussian *g, int64_t j, int output, int is_last) {
    stepper *s = &g->steps;
    block *b = block_of(s);
    int m = s->m;
    vd *cross = s->scratch, *gain = cross + m;
    for (int v = 0; v < b->n_vectors; v++) {
        const vd *a = g->lines + v * line_size(m);
        vd *p = s->filter.covariance + v * m * m, residual = a[m], error = a[m + 1];
        for (int i = 0; i < m; i++) {
            cross[i] = inner(m, p + i * m, a);
            residual -= a[i] * g->predicted[i].v[v];
        }
        vd spread = vmax(inner(m, a, cross), splat(0)), precision = 1 / (spread + error);
        for (int i = 0; i < m; i++) {
            gain[i] = cross[i] * precision;
            b->states[i].v[v] = g->predicted[i].v[v] + gain[i] * residual;
        }
        if (!is_last) continue;
        note_innovation(&s->filter, j, output, v, residual, spread + error);
        shrink_covariance(m, p, a, cross, gain, error);
        residual *= precision;
        add_deviance(&s->filter, v, residual * residual * spread, 1 + spread / error);
    }
}

/* The innovation of an output that is not normal is that of its Gaussian pseudo-observation. */
static void note_pseudo_observation(kalman *k, int64_t j, int output) {
    block *b = &k->walk.block;
    const int32_t *results = run_output(b, output, CS_AS_NORMAL);
    int n_results = b->program->sections[output_section(output, CS_AS_NORMAL)].n_results;
    int widest = n_results > 2 + b->program->n_noisy ? n_results - 1 : 1;
    const lanes *mean = b->registers + results[0], *sd = b->registers + results[widest];
    EACH_VECTOR (b, v)
        note_innovation(k, j, output, v, b->measured->v[v] - mean->v[v], sd->v[v] * sd->v[v]);
}

static void gaussian_measure(gaussian *g, int64_t j, int output) {
    stepper *s = &g->steps;
    kalman *k = &s->filter;
    block *b = block_of(s);
    int kind = b->program->kinds[output];
    if (kind == CS_NORMAL) {
        s->m == 0 ? measure(k, 0, j, output) : measure(k, s->m, j, output);
        return;
    }
    if (load_measured(b, j, output)) {
        copy_lanes(b, s->m, b->states, g->predicted);
        for (int pass = 1; kind == CS_GENERAL && pass <= RELINEARISATIONS; pass++) {
            /* The prediction may be far off, and its SD with it. */
            find_lines(s, output, pass == 1, g->lines, line_size(s->m));
            follow_lines(g, j, output, pass == RELINEARISATIONS);
        }
        add_density(k, output);
        if (kind == CS_KNOWN && k->innovations) note_pseudo_observation(k, j, output);
    }
    if (!k->moments) return;
    const int32_t *results = run_output(b, output, CS_AS_NORMAL);
    record_moments(k, j, output, b->registers + results[0], b->registers + results[1]);
}

/* Scales matrices[vectors][m][m] by what the states kept: their rows, and perhaps their columns. */
static void apply_resets(stepper *s, const int32_t *kept, vd *matrices, int has_columns) {
    block *b = block_of(s);
    for (int v = 0, m = s->m; kept && v < b->n_vectors; v++)
        for (int i = 0; i < m * m; i++) {
            matrices[v * m * m + i] *= b->registers[kept[i / m]].v[v];
            if (has_columns) matrices[v * m * m + i] *= b->registers[kept[i % m]].v[v];
        }
}

static int is_plain_kalman(const block *b) {
    const cs_program *p = b->program;
    for (int output = 0; output < p->n_outputs; output++)
        if (p->kinds[output] != CS_NORMAL) return 0;
    return is_linear(p) && !p->sections[CS_RESETS].n_results && !b->events->has_reinits;
}

static void gaussian_filter(gaussian *g) {
    stepper *s = &g->steps;
    block *b = block_of(s);
    if (is_plain_kalman(b)) {
        kalman_filter(&s->filter);
        return;
    }
    start_steps(s);
    for (int64_t j = 0; j < b->n_rows; j++) {
        while (next_step(s, j)) gaussian_step(s, g->tangents);
        if (s->filter.path) copy_lanes(b, s->n, b->states, s->filter.path + j * s->n);
        for (int output = 0; output < b->program->n_outputs; output++)
            gaussian_measure(g, j, output);
        apply_resets(s, leave_row(s, j), s->filter.covariance, 1);
    }
}

/* With no noisy state, finds the likelihood again on the kept path, after a change in parameters
 * that only the measurements use. */
static void measure_again(gaussian *g) {
    kalman *k = &g->steps.filter;
    block *b = &k->walk.block;
    run_section(b, CS_SUBJECT);
    clear_loglik(k);
    for (int64_t j = 0; j < b->n_rows; j++) {
        load_by_row(b, b->time, b->events->time, 1, j, NULL);
        load_covariates(b, j);
        copy_lanes(b, g->steps.n, k->path + j * g->steps.n, b->states);
        for (int output = 0; output < b->program->n_outputs; output++)
            gaussian_measure(g, j, output);
    }
}
