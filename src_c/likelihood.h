/* The log-likelihood given the effects, as a queue.
 *
 * Samplers and integrators ask for lanes one by one or in stretches; the queue packs them into full
 * blocks. They know nothing of how a lane is computed.
 */
#pragma once
#include "kalman.h"

typedef struct {
    kalman filter;
    int n_requests;
    struct {
        double *loglik;
        int count;
    } requests[LANES];
} queue;

static queue *open_queue(const cs_problem *problem, cs_worker *worker) {
    queue *q = SCRATCH(worker, queue, 1);
    open_kalman(&q->filter, problem, worker);
    q->n_requests = 0;
    return q;
}

/* Answers every request so far. */
static void flush(queue *q) {
    if (!q->n_requests) return;
    row loglik;
    kalman_filter(&q->filter, &loglik);
    const double *from = loglik.lane;
    for (int r = 0; r < q->n_requests; r++)
        for (int i = 0; i < q->requests[r].count; i++) q->requests[r].loglik[i] = *from++;
    q->n_requests = 0;
    clear_block(&q->filter.walk.block);
    cs_checkpoint(q->filter.walk.block.worker);
}

/* Effect k of lane i is at[i * lane_stride + k * effect_stride], plus shift[k] if there is one. */
typedef struct {
    const double *at;
    int lane_stride, effect_stride;
    const double *shift;
} effect_view;

/* Asks for `count` lanes of one subject; `loglik` holds them after the next flush. */
INLINE void request(queue *q, int64_t subject, const double *theta, effect_view eta, int count,
                    double *loglik) {
    block *b = &q->filter.walk.block;
    for (int done = 0, taken; done < count; done += taken) {
        taken = (int)smaller(count - done, LANES - b->n_lanes);
        int first = add_lanes(b, subject, theta, taken);
        for (int k = 0; k < b->program->n_effects; k++) {
            const double *from = eta.at + done * eta.lane_stride + k * eta.effect_stride;
            double shift = eta.shift ? eta.shift[k] : 0, *to = b->eta[k].lane + first;
            for (int i = 0; i < taken; i++) to[i] = from[i * eta.lane_stride] + shift;
        }
        q->requests[q->n_requests].loglik = loglik + done;
        q->requests[q->n_requests++].count = taken;
        if (b->n_lanes == LANES) flush(q);
    }
}

INLINE effect_view packed_effects(const double *eta, int d) {
    return (effect_view){eta, d, 1, NULL};
}

/* How many items of so many lanes each make a task that fills its blocks. */
static int items_per_task(int64_t lanes_each) { return (int)pieces(4 * LANES, lanes_each); }

typedef struct {
    const cs_problem *problem;
    const double *theta, *eta;
    int count;
    double *out;
} likelihood_job;

static void conditional_task(const void *shared, cs_worker *worker, int64_t index) {
    const likelihood_job *job = shared;
    int d = job->problem->program.n_effects, size = items_per_task(job->count);
    int64_t end = smaller(job->problem->events.n_subjects, (index + 1) * size);
    queue *q = open_queue(job->problem, worker);
    for (int64_t s = index * size; s < end; s++)
        request(q, s, job->theta, packed_effects(job->eta + s * job->count * d, d), job->count,
                job->out + s * job->count);
    flush(q);
}

/* loglik[subjects][count] at eta[subjects][count][d]. */
static int conditional(const cs_problem *problem, const double *theta, int32_t count,
                       const double *eta, double *loglik) {
    int64_t n = problem->events.n_subjects;
    likelihood_job job = {problem, theta, eta, count, loglik};
    return cs_run(&problem->crew, conditional_task, &job, pieces(n, items_per_task(count)),
                  walk_nanoseconds(problem, (double)n * count));
}

static void predict_task(const void *shared, cs_worker *worker, int64_t index) {
    const likelihood_job *job = shared;
    kalman *k = SCRATCH(worker, kalman, 1);
    row loglik;
    open_kalman(k, job->problem, worker);
    k->moments = job->out;
    add_subjects(&k->walk.block, index, job->theta, job->eta);
    kalman_filter(k, &loglik);
}

/* moments[rows][outputs][3]: each measurement's mean and SD given the earlier ones and
 * eta[subjects][d], and whether the subject's data are possible so far. */
static int predict(const cs_problem *problem, const double *theta, const double *eta,
                   double *moments) {
    int64_t n = problem->events.n_subjects;
    likelihood_job job = {problem, theta, eta, 1, moments};
    return cs_run(&problem->crew, predict_task, &job, pieces(n, LANES),
                  walk_nanoseconds(problem, (double)n));
}
