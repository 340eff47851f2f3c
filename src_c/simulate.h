/* Draws one path per subject from the exact transitions. */
#pragma once
#include "noise.h"
#include "random.h"
#include "walk.h"

typedef struct {
    const cs_problem *problem;
    const double *theta, *eta;
    uint64_t key;
    double *states, *moments;
} simulate_job;

static void simulate_task(const void *shared, cs_worker *worker, int64_t index) {
    const simulate_job *job = shared;
    const cs_program *p = &job->problem->program;
    int n = p->n_states, m = p->n_noisy;
    walk *w = SCRATCH(worker, walk, 1);
    block *b = &w->block;
    row *z = SCRATCH(worker, row, m);
    vd *covariance = SCRATCH(worker, vd, m * m), *root = SCRATCH(worker, vd, m * m);
    streams random;

    open_walk(w, job->problem, worker);
    add_subjects(b, index, job->theta, job->eta);
    open_streams(&random, job->key, index * LANES, b->n_lanes);
    const int32_t *start = start_walk(w);
    for (int i = 0; i < m; i++) draw_normal(&random, z + i);
    for (int v = 0; v < b->n_vectors; v++) {
        for (int i = 0; i < m * m; i++) covariance[i] = b->registers[start[i]].v[v];
        add_noise(b, m, v, covariance, z, root);
    }
    for (int64_t j = 0; j < b->n_rows; j++) {
        while (next_leg(w, n, m, j)) {
            for (int i = 0; i < m; i++) draw_normal(&random, z + i);
            for (int v = 0; v < b->n_vectors; v++)
                add_noise(b, m, v, move_states(w, n, m, v) + n * n + n, z, root);
        }
        for (int i = 0; i < n; i++) record(b, j, b->states + i, job->states + i, n);
        for (int output = 0; output < p->n_outputs; output++) {
            const int32_t *results = run_section(b, CS_MEASUREMENT + output);
            for (int i = 0; i < 2; i++)
                record(b, j, b->registers + results[i], job->moments + 2 * output + i,
                       2 * p->n_outputs);
        }
    }
}

/* Given eta[subjects][d], sets states[rows][n], and each measurement's location and scale in
 * moments[rows][outputs][2]. */
static int simulate(const cs_problem *problem, const double *theta, const double *eta, uint64_t key,
                    double *states, double *moments) {
    int64_t n = problem->events.n_subjects;
    simulate_job job = {problem, theta, eta, key, states, moments};
    return cs_run(&problem->crew, simulate_task, &job, pieces(n, LANES),
                  walk_nanoseconds(problem, (double)n));
}
