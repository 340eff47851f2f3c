/* The particle filter: an unbiased likelihood, filtered means and a sampled path.
 *
 * Particles are lanes, taken through each row a block at a time. A particle's next state is normal
 * given its last, so the Kalman filter's own steps serve. The bootstrap proposal draws from that
 * normal and then weighs the measurement; the locally optimal one conditions on the measurement
 * first, and then draws. Each particle draws its own effects and keeps them.
 */
#pragma once
#include "kalman.h"
#include "noise.h"
#include "random.h"
#include "resample.h"

typedef struct {
    const cs_problem *problem;
    const double *theta;
    const cs_particles *options;
} particle_job;

typedef struct {
    kalman filter;
    streams random;
    row *z;
    vd *root;
    int count, size, stride; /* particles; lanes in a block; particles with padding */
    int width, n_kept;       /* states and then effects; generations in `values` */
    double *values;          /* [n_kept][width][stride] */
    int32_t *ancestors;      /* [n_kept][stride], in the generation before */
    double *log_weight, *weight;
    int was_resampled;
} swarm;

static double *generation(const swarm *s, int64_t j) {
    return s->values + j % s->n_kept * s->width * s->stride;
}

static int32_t *ancestors_of(const swarm *s, int64_t j) {
    return s->ancestors + j % s->n_kept * s->stride;
}

static row *particle_register(block *b, int i) {
    int n = b->program->n_states;
    return i < n ? b->states + i : b->eta + (i - n);
}

static swarm *open_swarm(const particle_job *job, cs_worker *worker, int64_t subject) {
    const cs_program *p = &job->problem->program;
    swarm *s = SCRATCH(worker, swarm, 1);
    block *b = &s->filter.walk.block;
    open_kalman(&s->filter, job->problem, worker);
    s->count = job->options->count;
    int64_t n_blocks = pieces(s->count, LANES);
    s->size = 8 * (int)pieces(s->count, 8 * n_blocks); /* the same for every vector width */
    s->stride = s->size * (int)pieces(s->count, s->size);
    add_lanes(b, subject, job->theta, s->size);
    open_streams(&s->random, job->options->key, subject * LANES, s->size);
    s->width = p->n_states + p->n_effects;
    s->n_kept = job->options->path ? (int)b->n_rows + 1 : 2;
    s->z = SCRATCH(worker, row, p->n_noisy);
    s->root = SCRATCH(worker, vd, p->n_noisy * p->n_noisy);
    s->values = SCRATCH(worker, double, (int64_t)s->n_kept * s->width * s->stride);
    s->ancestors = SCRATCH(worker, int32_t, (int64_t)s->n_kept * s->stride);
    s->log_weight = SCRATCH(worker, double, s->stride);
    s->weight = SCRATCH(worker, double, s->stride);
    fill(s->log_weight, s->count, 0);
    fill(s->log_weight + s->count, s->stride - s->count, -INFINITY);
    return s;
}

/* Puts a block of particles where they were at the row before `j`. Returns whether their states
 * still have noise to be drawn. */
INLINE int load_particles(swarm *s, int m, int64_t j, int first) {
    walk *w = &s->filter.walk;
    block *b = &w->block;
    if (j == 0) {
        for (int i = 0; i < b->program->n_effects; i++) draw_normal(&s->random, b->eta + i);
        start_filter(&s->filter);
        return 1;
    }
    const int32_t *ancestors = ancestors_of(s, j) + first;
    for (int i = 0; i < s->width; i++) {
        const double *old = generation(s, j - 1) + i * s->stride;
        double *to = particle_register(b, i)->lane;
        if (s->was_resampled)
            for (int k = 0; k < s->size; k++) to[k] = old[ancestors[k]];
        else
            for (int k = 0; k < s->size; k += WIDTH) AT(to + k) = AT(old + first + k);
    }
    for (int i = 0; i < b->n_vectors * m * m; i++) s->filter.covariance[i] = splat(0);
    load_by_row(b, &w->now, b->events->time, 1, j - 1, NULL);
    load_covariates(b, j - 1);
    if (b->program->n_effects) run_section(b, CS_SUBJECT), w->has_transitions = 0;
    return 0;
}

INLINE void draw_states(swarm *s, int m) {
    block *b = &s->filter.walk.block;
    vd local[SMALL * SMALL], *root = m <= SMALL ? local : s->root;
    for (int i = 0; i < m; i++) draw_normal(&s->random, s->z + i);
    for (int v = 0; v < b->n_vectors; v++) {
        vd *covariance = s->filter.covariance + v * m * m;
        add_noise(b, m, v, covariance, s->z, root);
        for (int i = 0; i < m * m; i++) covariance[i] = splat(0);
    }
}

/* Moves every particle to row `j` and weighs it. Returns the largest log weight. */
INLINE double advance_particles(swarm *s, int n, int m, int64_t j, int is_guided) {
    kalman *k = &s->filter;
    block *b = &k->walk.block;
    vd top = splat(-INFINITY);
    for (int first = 0; first < s->stride; first += s->size) {
        int has_noise = load_particles(s, m, j, first);
        for (;; has_noise = 1) {
            if (has_noise && b->program->nonlinear && has_step_left(&k->walk, j)) draw_states(s, m);
            if (!next_leg(&k->walk, n, m, j)) break;
            predict_leg(k, n, m);
        }
        clear_loglik(k);
        if (!is_guided) draw_states(s, m);
        for (int output = 0; output < b->program->n_outputs; output++)
            is_guided ? measure(k, m, j, output) : measure(k, 0, j, output);
        if (is_guided) draw_states(s, m);

        for (int v = 0; v < b->n_vectors; v++)
            top = vmax(top, AT(s->log_weight + first + v * WIDTH) += filter_loglik(k, v));
        for (int i = 0; i < s->width; i++)
            for (int v = 0; v < b->n_vectors; v++)
                AT(generation(s, j) + i * s->stride + first + v * WIDTH) = particle_register(b, i)->v[v];
        if (first % 4096 < s->size) cs_checkpoint(b->worker);
    }
    return largest_lane(top);
}

/* Sets the weights and returns their sum; `effective` gets the effective number of particles. */
static double weigh_particles(swarm *s, double top, double *effective) {
    vd sums = {0}, squares = {0};
    for (int k = 0; k < s->stride; k += WIDTH) {
        vd weight = AT(s->weight + k) = vexp(AT(s->log_weight + k) - top);
        sums += weight, squares += weight * weight;
    }
    double sum = sum_lanes(sums);
    *effective = sum * sum / sum_lanes(squares);
    return sum;
}

static double weighted_sum(const swarm *s, const double *values) {
    vd total = {0};
    for (int k = 0; k < s->stride; k += WIDTH)
        total += keep(MASK(AT(s->weight + k) > 0), AT(s->weight + k) * AT(values + k));
    return sum_lanes(total);
}

static void choose_ancestors(swarm *s, int count, int32_t *ancestors) {
    row uniform;
    draw_uniform(&s->random, &uniform);
    double running = 0;
    for (int k = 0; k < s->count; k++) s->weight[k] = running += s->weight[k];
    resample_systematic(s->count, s->weight, uniform.lane[0], count, ancestors);
}

static void trace_path(swarm *s, int64_t n_rows, double *path) {
    int32_t k;
    choose_ancestors(s, 1, &k);
    for (int64_t j = n_rows - 1; j >= 0; j--) {
        for (int i = 0; i < s->width; i++) path[j * s->width + i] = generation(s, j)[i * s->stride + k];
        if (j) k = ancestors_of(s, j)[k];
    }
}

static void particle_task(const void *shared, cs_worker *worker, int64_t subject) {
    const particle_job *job = shared;
    const cs_particles *options = job->options;
    int n = job->problem->program.n_states, m = job->problem->program.n_noisy;
    swarm *s = open_swarm(job, worker, subject);
    int64_t first_row = job->problem->events.first_row[subject], n_rows = s->filter.walk.block.n_rows;
    double *loglik = options->loglik + subject, log_total = log(s->count);
    *loglik = 0;
    for (int64_t j = 0; j < n_rows; j++) {
        double top = n == 1 && m == 1 ? advance_particles(s, 1, 1, j, options->is_guided)
                                      : advance_particles(s, n, m, j, options->is_guided);
        if (top == -INFINITY) {
            *loglik = -INFINITY;
            return;
        }
        double effective, sum = weigh_particles(s, top, &effective);
        *loglik += top + log(sum) - log_total;
        log_total = top + log(sum);
        if (options->summaries) {
            double *summary = options->summaries + (first_row + j) * (n + 1);
            for (int i = 0; i < n; i++) summary[i] = weighted_sum(s, generation(s, j) + i * s->stride) / sum;
            summary[n] = effective;
        }
        if (j == n_rows - 1) break;

        int32_t *ancestors = ancestors_of(s, j + 1);
        s->was_resampled = effective < options->threshold * s->count;
        if (s->was_resampled) {
            choose_ancestors(s, s->count, ancestors);
            for (int k = s->count; k < s->stride; k++) ancestors[k] = 0;
            fill(s->log_weight, s->count, 0);
            log_total = log(s->count);
        } else if (options->path) {
            for (int k = 0; k < s->count; k++) ancestors[k] = k;
        }
    }
    if (options->path) trace_path(s, n_rows, options->path + first_row * s->width);
}

/* Once every particle of a subject is impossible, its later rows and its path are left untouched. */
static int particle_filter(const cs_problem *problem, const double *theta,
                           const cs_particles *options) {
    int64_t n = problem->events.n_subjects;
    particle_job job = {problem, theta, options};
    return cs_run(&problem->crew, particle_task, &job, n,
                  walk_nanoseconds(problem, 3. * (double)n * options->count));
}
