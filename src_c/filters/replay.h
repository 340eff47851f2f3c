/* Estimates a block of lanes' likelihoods by particle filters, at many nearby parameter vectors.
 *
 * Resampling makes a filter's estimate discontinuous in the parameters, so the filters run only at
 * the first. A few of each one's paths are then replayed at the others: from the same normals z,
 * under a twisted proposal that is fitted afresh, and with no resampling. The mean ratio of their
 * weights is smooth, and unbiased for the ratio of the likelihoods. Since z, unlike the path
 * itself, says next to nothing about the parameters, it stays precise however fine the steps are.
 */
#pragma once
#include "filters/twist.h"
#include "filters/batch.h"

enum { FEWEST_PATHS = 2, MOST_PATHS = 32, PARTICLES_PER_PATH = 8 };
#define BACKWARD_BYTES 64e6 /* beyond this, fewer lanes go at once */

typedef struct {
    twist *twist;
    filter_batch *batch;
    const cs_particles *settings;
    int capacity, n_paths;
    double *z; /* [paths][slots][q][capacity] */
    lanes loglik;
    lanes *weights; /* [groups][MOST_PATHS]: each replayed path's log weight */
} filters;

static int paths_for(int64_t particles) {
    int64_t wanted = smaller(particles / PARTICLES_PER_PATH, MOST_PATHS);
    return wanted > FEWEST_PATHS ? (int)wanted : FEWEST_PATHS;
}

static filters *open_filters(twist *g, const cs_problem *problem, int n_groups, int flags,
                             cs_worker *worker) {
    const cs_program *p = &problem->program;
    if (n_groups > 1) flags |= KEEP_NORMALS;
    int m = p->n_noisy, q = p->n_noises,
        n_paths = flags & KEEP_NORMALS ? paths_for(problem->particles.most) : 0;
    filters *f = SCRATCH(worker, filters, 1);
    f->twist = g, f->settings = &problem->particles;
    f->batch = open_batch(problem, flags, worker);
    double each = 8. * (double)problem->events.most_slots *
                  (2 * ahead_size(m) + tangent_size(m, q) + n_paths * q);
    f->capacity = LANES;
    while (f->capacity > GRAIN && f->capacity * each > BACKWARD_BYTES) f->capacity /= 2;
    f->z = SCRATCH(worker, double, problem->events.most_slots * n_paths * q * f->capacity);
    f->weights = SCRATCH(worker, lanes, n_groups * MOST_PATHS);
    open_slots(&g->layout, &problem->events, worker);
    open_twist(g, problem, f->capacity / WIDTH, worker);
    g->mover.layout = f->batch->mover.layout = &g->layout;
    return f;
}

static int is_twisted(filters *f) {
    return f->settings->proposal == CS_TWISTED && steps_of(&f->twist->mover)->m;
}

static double *path_normals(filters *f, int path) {
    stepper *s = steps_of(&f->twist->mover);
    return f->z + path * block_of(s)->events->most_slots * s->q * f->capacity;
}

/* Keeps the normals that led to some of a finished filter's particles. */
static void trace_normals(filters *f, filter *from, int lane) {
    filter_batch *s = f->batch;
    const int64_t *first = f->twist->layout.first;
    int q = steps_of(&s->mover)->q;
    int32_t chosen[MOST_PATHS];
    choose_particles(s, from, f->n_paths, chosen);
    for (int path = 0; path < f->n_paths; path++) {
        double *z = path_normals(f, path) + lane;
        int32_t k = chosen[path];
        for (int64_t j = from->n_rows - 1; j >= 0; j--) {
            for (int64_t i = first[j] * q; i < first[j + 1] * q; i++)
                z[i * f->capacity] = s->z[i * s->stride + k];
            if (j) k = ancestors_of(s, j)[k];
        }
        for (int64_t i = first[from->n_rows] * q,
                     end = first[block_of(steps_of(&f->twist->mover))->n_rows] * q;
             i < end; i++)
            z[i * f->capacity] = 0;
    }
}

static void run_batch(filters *f, double *path) {
    filter_batch *s = f->batch;
    block *b = batch_block(s);
    if (!s->n_filters) return;
    load_by_subject(b, &s->mover.tempering, f->settings->tempering, 1);
    for (int64_t j = 0; j < b->n_rows; j++) advance_batch(s, j);
    const run *r = b->runs;
    for (filter *each = s->filters; each < s->filters + s->n_filters; each++) {
        int lane = s->owner[each->first / WIDTH];
        while (each->first >= r->first + r->count) r++;
        f->loglik.lane[lane] = each->loglik;
        if (s->keeps_z) trace_normals(f, each, lane);
        if (path) trace_path(s, each, path + r->first_row * b->program->n_states);
    }
}

/* Sets `loglik` for the lanes in the twist's block, which has `theta` on all of them. With `path`,
 * each lane draws one into its subject's rows. */
static void run_filters(filters *f, const double *theta, const uint64_t *stream, double *path) {
    twist *g = f->twist;
    filter_batch *s = f->batch;
    block *b = block_of(steps_of(&g->mover));
    seal_block(b);
    lay_slots(&g->layout, b);
    load_by_subject(b, &g->mover.tempering, f->settings->tempering, 1);
    if (is_twisted(f)) {
        fit_twist(g);
        revise_twist(g, &g->own);
        s->mover.backward = &g->own;
    }
    f->n_paths = FEWEST_PATHS;
    for (const run *r = b->runs; r < b->runs + b->n_runs; r++) {
        int wanted = paths_for(f->settings->count[r->subject]);
        if (wanted > f->n_paths) f->n_paths = wanted;
    }
    clear_batch(s, 1);
    for (const run *r = b->runs; r < b->runs + b->n_runs; r++)
        for (int lane = r->first; lane < smaller(r->first + r->count, b->n_lanes); lane++) {
            int count = (int)f->settings->count[r->subject];
            if (!has_room(s, count)) run_batch(f, path), clear_batch(s, count);
            int first = add_filter(s, r->subject, theta, stream[lane], lane);
            for (int k = 0; k < b->program->n_effects; k++)
                fill(batch_block(s)->eta[k].lane + first, s->size - first, b->eta[k].lane[lane]);
        }
    run_batch(f, path);
}

/* Weighs the paths at the parameters and effects that the twist's block now holds. Group 0 comes
 * first, and is that of the filters. */
static void replay(filters *f, int group) {
    mover *p = &f->twist->mover;
    stepper *s = steps_of(p);
    block *b = block_of(s);
    if (is_twisted(f) && group) revise_twist(f->twist, &f->twist->own);
    p->noise_stride = f->capacity, p->slot_stride = s->q * f->capacity;
    p->task = group ? LATER_REPLAY : FIRST_REPLAY;
    for (int path = 0; path < f->n_paths; path++) {
        p->z = path_normals(f, path);
        start_steps(s);
        for (int64_t j = 0; j < b->n_rows; j++) propose_row(p, j), leave_row(s, j);
        for (int v = 0; v < b->n_vectors; v++)
            f->weights[group * MOST_PATHS + path].v[v] = filter_loglik(&s->filter, v);
    }
}

/* Turns each path's log weights into gains over group 0. A path that is unstable can gain or lose
 * without bound, and would swamp the rest; its gains are scaled down to the `largest`. */
static void find_gains(filters *f, int n_groups, double largest) {
    int n_vectors = block_of(steps_of(&f->twist->mover))->n_vectors;
    for (lanes *weight = f->weights; weight < f->weights + f->n_paths; weight++)
        for (int v = 0; v < n_vectors; v++) {
            vd base = weight->v[v], wildest = splat(largest);
            for (int g = 0; g < n_groups; g++) {
                vd *gain = weight[g * MOST_PATHS].v + v;
                *gain = keep(MASK(base > -INFINITY), *gain - base);
                wildest = vmax(wildest, keep(is_finite(*gain), vabs(*gain)));
            }
            for (int g = 0; largest < INFINITY && g < n_groups; g++)
                weight[g * MOST_PATHS].v[v] *= largest / wildest;
        }
}

static void replayed_loglik(filters *f, int group, lanes *loglik) {
    const lanes *gain = f->weights + group * MOST_PATHS;
    for (int v = 0; v < block_of(steps_of(&f->twist->mover))->n_vectors; v++) {
        vd top = splat(-1e300), sum = {0};
        for (int path = 0; path < f->n_paths; path++) top = vmax(top, gain[path].v[v]);
        for (int path = 0; path < f->n_paths; path++) sum += vexp(gain[path].v[v] - top);
        loglik->v[v] = f->loglik.v[v] + (top + vlog(sum / (double)f->n_paths));
    }
}
