/* What the quadrature filter tells besides the likelihood: its work, paths, and tails. */
#pragma once
#include "quadrature/filter.h"

enum { LONG_HISTORY = 4000 }; /* steps; longer ones are kept one at a time, to spare memory */

static quadrature *open_plain_quadrature(const cs_problem *problem, cs_worker *worker) {
    stepper *s = SCRATCH(worker, stepper, 1);
    open_stepper(s, problem, worker);
    return open_quadrature(s);
}

/* Fills the block with one lane for each of these subjects, at eta[subjects][d]. */
static void load_subjects(quadrature *q, int64_t first, int64_t end, const double *theta,
                          const double *eta) {
    block *b = block_of(q->steps);
    clear_block(b);
    for (int64_t s = first; s < smaller(end, first + QUADRATURE_LANES); s++)
        add_lane(b, s, theta, eta + s * b->program->n_effects);
}

static void work_task(const void *shared, cs_worker *worker, int64_t index) {
    const plain_job *job = shared;
    quadrature *q = open_plain_quadrature(job->problem, worker);
    int64_t first = index * QUADRATURE_LANES;
    load_subjects(q, first, job->problem->events.n_subjects, job->theta, job->eta);
    quadrature_filter(q);
    for (int i = 0; i < block_of(q->steps)->n_lanes; i++)
        job->out[first + i] = q->mixtures[i].loglik > -INFINITY ? q->mixtures[i].work : INFINITY;
}

/* Counts work[subjects] at eta[subjects][d], in approximate nanoseconds; infinity where it finds
 * none of the likelihood. */
static int quadrature_work(const cs_problem *problem, const double *theta, const double *eta,
                           double *work) {
    int64_t n = problem->events.n_subjects;
    plain_job job = {problem, theta, eta, 1, work};
    return cs_run(&problem->pool, work_task, &job, pieces(n, QUADRATURE_LANES),
                  walk_nanoseconds(problem, (double)n));
}

/* Gives every history room for the longest, and returns whether any lacked it. */
static int enlarge_histories(quadrature *q, int64_t least) {
    block *b = block_of(q->steps);
    for (int i = 0; i < QUADRATURE_LANES; i++)
        if (q->histories[i].count > least) least = q->histories[i].count;
    if (least <= q->histories->room) return 0;
    kept_panel *panels = SCRATCH(b->worker, kept_panel, QUADRATURE_LANES * 2 * least);
    for (int i = 0; i < QUADRATURE_LANES; i++)
        q->histories[i].panels = panels + i * 2 * least, q->histories[i].room = 2 * least;
    return 1;
}

/* Draws paths for some subjects. Each has its meshes at a random offset, so that a drawn
 * state has a density, and does not keep to the same few nodes. */
static void paths_by_quadrature(const cs_problem *problem, cs_worker *worker, const double *theta,
                                const double *eta, uint64_t key, int64_t first, int64_t end,
                                double *loglik, path_view paths) {
    quadrature *q = open_plain_quadrature(problem, worker);
    block *b = block_of(q->steps);
    int64_t rows = problem->events.most_rows;
    int n = problem->program.n_states;
    lanes *path = q->steps->filter.path = SCRATCH(worker, lanes, rows * n);
    int64_t *generations = SCRATCH(worker, int64_t, QUADRATURE_LANES *rows);
    double *shifts = SCRATCH(worker, double, QUADRATURE_LANES *rows);
    q->keeps_history = 1, q->histories = SCRATCH(worker, history, QUADRATURE_LANES);
    for (int i = 0; i < QUADRATURE_LANES; i++)
        q->histories[i] =
            (history){.generation = generations + i * rows, .shift = shifts + i * rows};
    enlarge_histories(q, 4 * problem->events.most_slots);
    int count = problem->events.most_slots > LONG_HISTORY ? 1 : QUADRATURE_LANES;
    for (; first < end; first += count) {
        uint64_t counters[QUADRATURE_LANES];
        for (int i = 0; i < QUADRATURE_LANES; i++) {
            counters[i] = stream_counter(key, (uint64_t)(first + i));
            q->mixtures[i].phase = next_uniform(counters + i);
        }
        do load_subjects(q, first, smaller(end, first + count), theta, eta), quadrature_filter(q);
        while (enlarge_histories(q, 0));
        for (int p = 0; p < paths.count; p++)
            for (int64_t j = 0; j < b->n_rows; j++)
                for (int i = 1; i < n; i++)
                    record(b, j, path + j * n + i, paths.at + p * paths.stride + i, n);
        for (const run *r = b->runs; r < b->runs + b->n_runs; r++) {
            path_view own = {paths.at + r->first_row * n, paths.count, paths.stride};
            if ((loglik[r->subject] = q->mixtures[r->first].loglik) > -INFINITY)
                sample_history(q->histories + r->first, r->n_rows, counters[r->first], own, n);
        }
    }
}

/* Sets what predictive.h describes, for a measurement that is loaded. `observer_data` points to
 * each lane's chances[rows][outputs][3]. */
static void observe_by_quadrature(quadrature *q, int64_t j, int output) {
    block *b = block_of(q->steps);
    EACH_RUNNING(q, f) {
        int lane = lane_of(q, f);
        double *to = ((double **)q->observer_data)[lane] + 3 * (j * b->program->n_outputs + output);
        double so_far = log_integral(q, f);
        to[0] = f->loglik + so_far + lane_loglik(&q->steps->filter, lane);
        for (int side = 1; side <= 2; side++) {
            add_factor(q, f, output, side);
            to[side] = exp(log_integral(q, f) - so_far);
            f->n_factors--;
        }
    }
}
