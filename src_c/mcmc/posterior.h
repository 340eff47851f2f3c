/* Markov chains on the parameters and every subject's effects together. Members are lanes.
 *
 * A sweep moves each member's deviates, and then all the parameters with the members' z held (see
 * frames.h). Under particles a member also owns the seed of its filter. That is renewed with its
 * deviates but held while the parameters move, so the errors of the two estimates mostly cancel:
 * a correlated pseudo-marginal chain, whose target is exact.
 */
#pragma once
#include "mcmc/crank_nicolson.h"
#include "mcmc/frames.h"
#include "filters/likelihood.h"
#include "simd/triangular.h"

enum { FRESH_EVERY = 16 }; /* sweeps between draws from the population, to jump between modes */

/* Sweeps take turns: the adapted stride, a full one, the adapted again, and one for tight spots. */
static const double STRIDE_FACTORS[4] = {1, INFINITY, 1, 0.35};

typedef struct {
    const cs_problem *problem;
    const cs_posterior *posterior;
    const cs_walkers *walkers;
    const cs_sweep_batch *batch;
} posterior_job;

/* The part of a chain's state that concerns a block of members. */
typedef struct {
    lanes *eta, *frame, *loglik;
} standing;

typedef struct {
    int64_t first;
    int count;
    streams random;
    lanes *sketch, *anchored, stride, accepted;
    standing now, next;
    uint64_t seeds[LANES];
} troop;

typedef struct {
    double *theta, *shift, *score, height; /* the log of its prior density, in x */
    lanes *x;
} position;

typedef struct {
    const cs_posterior *posterior;
    int d, n_troops;
    queue *queue;
    block population;
    troop *troops;
    position now, next;
    streams random;
    uint64_t counter;
    lanes stride, accepted, *z, *moved, *read;
    vd *map;
} chain;

static void read_troop(chain *c, const troop *t, const double *theta, lanes *to) {
    block *b = &c->population;
    clear_block(b);
    if (!b->program->n_fixed) add_lanes(b, 0, theta, t->count);
    for (int i = b->n_lanes; i < t->count; i++)
        add_lanes(b, (t->first + i) / c->posterior->copies, theta, 1);
    for (int k = 0; k < c->d; k++) fill(b->eta[k].lane, t->count, 0);
    read_population(b, to);
}

static void frame_troop(chain *c, const troop *t, const position *at, lanes *frame) {
    if (c->d) read_troop(c, t, at->theta, c->read);
    for (int v = 0; v < t->random.n_vectors; v++) {
        for (int i = 0; i < c->d; i++) /* an effect with an SD of 0 can only follow its mean */
            c->read[i].v[v] = choose(MASK(t->anchored[c->d + i * (c->d + 1)].v[v] == 0),
                                     t->anchored[i].v[v], c->read[i].v[v]);
        find_eta_map(c->d, c->read, t->anchored, v, c->map);
        find_frame(c->d, c->posterior->n_free, t->sketch, c->map, at->shift, at->score, v,
                   c->map + c->d * (c->d + 1), frame);
    }
}

static void evaluate_troop(chain *c, const troop *t, const double *theta, const uint64_t *seeds,
                           const standing *s) {
    for (int i = 0; i < t->count; i++) {
        int64_t subject = (t->first + i) / c->posterior->copies;
        use_stream(c->queue, subject, seeds[i]);
        request(c->queue, subject, theta, (effect_view){s->eta->lane + i, 1, LANES, NULL}, 1,
                s->loglik->lane + i);
    }
    flush(c->queue);
}

/* Returns free parameter k, given its coordinate, and adds the log of the Jacobian. Beyond
 * a bound both are NaN. The prior's power applies on the unconstrained scale. */
static double declared(const cs_posterior *p, int k, double v, double *log_slope) {
    double lower = p->lower[k], upper = p->upper[k], u = v;
    if (lower == -INFINITY) return v;
    if (p->power[k]) {
        u = (upper == INFINITY ? log(v) : 2 * atanh(v)) / p->power[k];
        *log_slope -= upper == INFINITY ? u * p->power[k] : log1p(-v * v);
    }
    if (upper == INFINITY) return *log_slope += p->prior_power * u, lower + exp(u);
    double odds = exp(-fabs(u)), near = (upper - lower) * odds / (1 + odds);
    *log_slope -= p->prior_power * (fabs(u) + 2 * log1p(odds));
    return u < 0 ? lower + near : upper - near;
}

/* Fills in a position from its x. */
static void locate(chain *c, position *at) {
    const cs_posterior *p = c->posterior;
    double log_slope = 0, stretch = 1;
    for (int k = 0, n = p->n_free; k < n; k++) {
        double y = p->offset[k];
        for (int j = 0; j <= k; j++) y += p->root[k * n + j] * at->x[j].lane[0];
        double hyperbola = sqrt(y * y + 1);
        at->score[k] = y;
        at->shift[k] = p->spread[k] * (y + p->skew[k] * (hyperbola - 1));
        stretch *= 1 + p->skew[k] * y / hyperbola;
        at->theta[p->free[k]] = declared(p, k, p->median[k] + at->shift[k], &log_slope);
    }
    block *b = &c->population;
    clear_block(b);
    add_lane(b, 0, at->theta, NULL);
    seal_block(b);
    double log_prior = b->registers[*run_section(b, CS_PRIOR)].lane[0];
    at->height = p->prior_power * log_prior + log_slope + log(stretch);
}

static void move_members(chain *c, troop *t, double factor, int is_fresh, double rate) {
    int d = c->d, n_vectors = t->random.n_vectors;
    lanes stride, correction, uniform;
    uint64_t seeds[LANES];
    for (int i = 0; i < t->count; i++) seeds[i] = c->queue->filters ? split_mix(&c->counter) : 0;
    if (is_fresh) {
        for (int i = 0; i < d; i++) draw_normal(&t->random, t->next.eta + i);
    } else {
        for (int v = 0; v < n_vectors; v++) stride.v[v] = vmin(t->stride.v[v] * factor, splat(1));
        standardise(d, t->now.frame, t->now.eta, n_vectors, c->z);
        crank_nicolson(&t->random, d, c->z, &stride, c->moved, &correction);
        place(d, t->now.frame, c->moved, n_vectors, t->next.eta);
    }
    evaluate_troop(c, t, c->now.theta, seeds, &t->next);
    draw_uniform(&t->random, &uniform);
    for (int v = 0; v < n_vectors; v++) {
        vd log_ratio = t->next.loglik->v[v] - t->now.loglik->v[v];
        if (!is_fresh)
            log_ratio += correction.v[v] + 0.5 * (squared_length(d, t->now.eta, v) -
                                                  squared_length(d, t->next.eta, v));
        vd chance = chance_of(log_ratio);
        vu accepted = MASK(uniform.v[v] < chance);
        for (int i = 0; i < d; i++)
            t->now.eta[i].v[v] = choose(accepted, t->next.eta[i].v[v], t->now.eta[i].v[v]);
        t->now.loglik->v[v] = choose(accepted, t->next.loglik->v[v], t->now.loglik->v[v]);
        t->accepted.v[v] += keep(accepted, splat(1));
        for (int i = 0; c->queue->filters && i < smaller(WIDTH, t->count - v * WIDTH); i++)
            if (accepted[i]) t->seeds[v * WIDTH + i] = seeds[v * WIDTH + i];
        if (rate && !is_fresh) t->stride.v[v] = adapted_stride(t->stride.v[v], chance, rate);
    }
}

/* The rise in the members' log density, in z, if the parameters take their next position. */
static double try_next(chain *c, troop *t) {
    int d = c->d, n_vectors = t->random.n_vectors;
    lanes rises;
    frame_troop(c, t, &c->next, t->next.frame);
    standardise(d, t->now.frame, t->now.eta, n_vectors, c->z);
    place(d, t->next.frame, c->z, n_vectors, t->next.eta);
    evaluate_troop(c, t, c->next.theta, t->seeds, &t->next);
    for (int v = 0; v < n_vectors; v++)
        rises.v[v] = (t->next.loglik->v[v] - t->now.loglik->v[v]) +
                     0.5 * (squared_length(d, t->now.eta, v) - squared_length(d, t->next.eta, v)) +
                     log_density_scale(d, t->now.frame, v) - log_density_scale(d, t->next.frame, v);
    double rise = 0;
    for (int i = 0; i < t->count; i++) rise += rises.lane[i];
    return rise;
}

/* Takes the next x, or not, and returns the chance that it had. */
static vd consider(chain *c, double correction) {
    locate(c, &c->next);
    double log_ratio = c->next.height - c->now.height + correction;
    for (int i = 0; i < c->n_troops && log_ratio > -INFINITY; i++)
        log_ratio += try_next(c, c->troops + i);
    vd chance = chance_of(splat(c->next.height < INFINITY ? log_ratio : NAN));
    if (!(one_uniform(&c->random) < chance[0])) return chance;
    position left = c->now;
    c->now = c->next, c->next = left, c->accepted.lane[0]++;
    for (troop *t = c->troops; t < c->troops + c->n_troops; t++) {
        standing old = t->now;
        t->now = t->next, t->next = old;
    }
    return chance;
}

static void move_parameters(chain *c, double factor, double rate) {
    lanes stride, correction;
    stride.v[0] = vmin(c->stride.v[0] * factor, splat(1));
    crank_nicolson(&c->random, c->posterior->n_free, c->now.x, &stride, c->next.x, &correction);
    vd chance = consider(c, correction.lane[0]);
    if (rate) c->stride.v[0] = adapted_stride(c->stride.v[0], chance, rate);
}

static double chance_alone(double score) {
    double fourth = score * score * score * score;
    return fourth / (fourth + 150);
}

/* Far out, as where an SD is too small to matter, a parameter no longer moves with the others. So
 * the further out it is, the more often it takes a step of its own. */
static void move_alone(chain *c, int k) {
    int n = c->posterior->n_free;
    double score = c->now.score[k], *change = c->next.shift;
    if (!(one_uniform(&c->random) < chance_alone(score))) return;
    double step = 1.5 * one_normal(&c->random);
    for (int j = 0; j < n; j++) change[j] = j == k ? step : 0;
    solve_lower(n, c->posterior->root, change);
    for (int j = 0; j < n; j++) c->next.x[j].v[0] = c->now.x[j].v[0] + change[j];
    consider(c, log(chance_alone(score + step) / chance_alone(score)));
}

static void open_position(position *at, const posterior_job *job, cs_worker *worker) {
    int n = job->posterior->n_free, size = job->problem->program.n_parameters;
    at->theta = SCRATCH(worker, double, size + 2 * n);
    at->shift = at->theta + size, at->score = at->shift + n;
    memcpy(at->theta, job->posterior->anchor, sizeof(double) * (size_t)size);
    at->x = SCRATCH(worker, lanes, n);
}

static void open_troops(chain *c, const posterior_job *job, int64_t index, cs_worker *worker) {
    const cs_posterior *p = c->posterior;
    int64_t n = job->problem->events.n_subjects * p->copies;
    int d = c->d, size = sketch_size(d, p->n_free), each = d + frame_size(d) + 1;
    int64_t n_rows = size + d * (d + 1) + 2 * each;
    c->n_troops = (int)pieces(n, LANES);
    c->troops = SCRATCH(worker, troop, c->n_troops);
    lanes *rows = SCRATCH(worker, lanes, c->n_troops * n_rows);
    memset(rows, 0, sizeof(lanes) * (size_t)(c->n_troops * n_rows));
    for (troop *t = c->troops; t < c->troops + c->n_troops; t++, rows += n_rows) {
        t->first = (t - c->troops) * LANES, t->count = (int)smaller(LANES, n - t->first);
        t->sketch = rows, t->anchored = rows + size;
        lanes *own = t->anchored + d * (d + 1);
        t->now = (standing){own, own + d, own + each - 1};
        t->next = (standing){own + each, own + each + d, own + 2 * each - 1};
        int64_t first = index * n + t->first;
        open_streams(&t->random, job->batch->key, first, t->count);
        for (int i = 0; i < t->count; i++)
            for (int k = 0; k < size; k++)
                t->sketch[k].lane[i] = p->sketch[(t->first + i) / p->copies * size + k];
        to_lanes(job->walkers->eta + first * d, t->count, d, t->now.eta);
        to_lanes(job->walkers->stride + first + index + 1, t->count, 1, &t->stride);
        memcpy(t->seeds, job->walkers->seeds + first, sizeof(uint64_t) * (size_t)t->count);
        fill(t->accepted.lane, LANES, 0);
        read_troop(c, t, p->anchor, t->anchored);
        frame_troop(c, t, &c->now, t->now.frame);
        evaluate_troop(c, t, c->now.theta, t->seeds, &t->now);
    }
}

static chain *open_chain(const posterior_job *job, int64_t index, cs_worker *worker) {
    chain *c = SCRATCH(worker, chain, 1);
    const cs_posterior *p = c->posterior = job->posterior;
    int d = c->d = job->problem->program.n_effects;
    int64_t n = job->problem->events.n_subjects * p->copies;
    c->queue = open_queue(job->problem, worker);
    ready_queue(c->queue, job->problem, NULL, 0);
    open_block(&c->population, job->problem, worker);
    c->z = SCRATCH(worker, lanes, d * (d + 3));
    c->moved = c->z + d, c->read = c->moved + d;
    c->map = SCRATCH(worker, vd, 2 * d * (d + 1));
    open_streams(&c->random, ~job->batch->key, index, 1);
    c->counter = stream_counter(job->batch->key, ~(uint64_t)index);
    open_position(&c->now, job, worker), open_position(&c->next, job, worker);
    to_lanes(job->walkers->x + index * p->n_free, 1, p->n_free, c->now.x);
    to_lanes(job->walkers->stride + index * (n + 1), 1, 1, &c->stride);
    c->accepted.lane[0] = 0;
    locate(c, &c->now);
    open_troops(c, job, index, worker);
    return c;
}

static void store_chain(const chain *c, const posterior_job *job, int64_t index) {
    const cs_walkers *w = job->walkers;
    int64_t n = job->problem->events.n_subjects * c->posterior->copies;
    from_lanes(c->now.x, 1, c->posterior->n_free, w->x + index * c->posterior->n_free);
    w->stride[index * (n + 1)] = c->stride.lane[0];
    w->accepted[index * (n + 1)] += c->accepted.lane[0];
    for (const troop *t = c->troops; t < c->troops + c->n_troops; t++) {
        int64_t first = index * n + t->first;
        from_lanes(t->now.eta, t->count, c->d, w->eta + first * c->d);
        from_lanes(&t->stride, t->count, 1, w->stride + first + index + 1);
        memcpy(w->seeds + first, t->seeds, sizeof(uint64_t) * (size_t)t->count);
        for (int i = 0; i < t->count; i++)
            w->accepted[first + index + 1 + i] += t->accepted.lane[i];
    }
}

static void posterior_task(const void *shared, cs_worker *worker, int64_t index) {
    const posterior_job *job = shared;
    const cs_sweep_batch *batch = job->batch;
    chain *c = open_chain(job, index, worker);
    int n_free = c->posterior->n_free;
    for (int64_t done = 0; done < batch->draws * batch->thin; done++) {
        int64_t sweep = batch->first_sweep + done;
        double factor = STRIDE_FACTORS[sweep % 4], rate = factor == 1 ? job->walkers->rate : 0;
        for (int i = 0; (c->d || c->queue->filters) && i < c->n_troops; i++)
            move_members(c, c->troops + i, factor, sweep % FRESH_EVERY == 1, rate);
        move_parameters(c, factor, rate);
        for (int k = 0; k < n_free; k++) move_alone(c, k);
        double *u = batch->u + (index * batch->draws + done / batch->thin) * n_free;
        for (int k = 0; k < n_free; k++) u[k] = c->posterior->median[k] + c->now.shift[k];
        cs_checkpoint(worker);
    }
    store_chain(c, job, index);
}

static int sample_posterior(const cs_problem *problem, const cs_posterior *posterior,
                            const cs_walkers *walkers, const cs_sweep_batch *batch) {
    posterior_job job = {problem, posterior, walkers, batch};
    double n_lanes = 2. * (double)(problem->events.n_subjects * posterior->copies * batch->chains);
    return cs_run(&problem->pool, posterior_task, &job, batch->chains,
                  walk_nanoseconds(problem, n_lanes * (double)(batch->draws * batch->thin)));
}
