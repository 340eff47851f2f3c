/* Integrates the effects out, at many nearby parameter vectors with one set of nodes.
 *
 * The nodes are laid around a peak of the posterior at point 0 and reweighted for the others, so
 * the results are smooth in the parameters: their first differences are Fisher's score and their
 * second Louis's information. Where a point changes the likelihood itself, the nodes are shifted as
 * the peak shifts, which keeps the weights even however rich the data are.
 */
#pragma once
#include "likelihood.h"
#include "population.h"
#include "random.h"
#include "triangular.h"

typedef struct {
    const cs_problem *problem;
    const cs_points *points;
    const cs_peaks *peaks;
    const cs_rule *rule;
    int64_t n;
    const int64_t *which;
    double *loglik, *moments;
    int batch;
} integrate_job;

/* The nodes of one peak. Their arrays are padded to `stride`, a whole number of vectors. */
typedef struct {
    int d, count, stride;
    int64_t subject, peak;
    double *z, *eta;    /* [d][stride]: standardised, and as deviates */
    double *log_weight; /* [stride] */
    double *loglik;     /* [groups][stride] */
    double *probes;     /* [2 d][d]: one SD either side of the subject's main peak */
    double *probed;     /* [groups][2 d] */
    double *shift;      /* [groups][d] */
} cloud;

#define AT(pointer) (*(vd *)(pointer))

/* Turns points of the unit cube into independent draws with tails heavier than exponential, after
 * a random digital shift, which keeps a Sobol net a net. */
static void scramble_nodes(cloud *c, uint64_t key) {
    uint64_t counter = stream_counter(key, (uint64_t)c->peak);
    fill(c->log_weight, c->stride, -log(c->count));
    for (int i = 0; i < c->d; i++) {
        uint64_t digits = split_mix(&counter);
        for (int k = 0; k < c->stride; k += WIDTH) {
            vd u = unit_interval((vu)(AT(c->z + i * c->stride + k) + 1) << 12 ^ digits);
            vd x = vlog(u / (1 - u)), square = x * x;
            AT(c->z + i * c->stride + k) = x * (0.6 + 0.004 * square);
            AT(c->log_weight + k) += vlog((0.6 + 0.012 * square) / (u * (1 - u)));
        }
    }
}

/* With several peaks, each integrates its share of the posterior: its normal approximation's part
 * in the sum of all of theirs. */
static void share_among_peaks(cloud *c, const cs_peaks *peaks, double *z) {
    int d = c->d;
    int64_t first = c->subject * peaks->count;
    if (peaks->count == 1 || peaks->log_mass[first + 1] == -INFINITY) return;
    double *own = z + d, *height = own + d;
    for (int p = 0; p < peaks->count; p++)
        height[p] = peaks->log_mass[first + p] - log_determinant(d, peaks->root + (first + p) * d * d);
    for (int k = 0; k < c->count; k++) {
        for (int i = 0; i < d; i++) own[i] = c->z[i * c->stride + k];
        double base = height[c->peak - first] - 0.5 * dot(d, own, own), total = 0;
        for (int p = 0; p < peaks->count && height[p] > -INFINITY; p++) {
            for (int i = 0; i < d; i++)
                z[i] = c->eta[i * c->stride + k] - peaks->centre[(first + p) * d + i];
            solve_lower(d, peaks->root + (first + p) * d * d, z);
            total += exp(height[p] - 0.5 * dot(d, z, z) - base);
        }
        c->log_weight[k] -= log(total);
    }
}

static void lay_nodes(const integrate_job *job, cloud *c, double *scratch) {
    int d = c->d;
    const double *centre = job->peaks->centre + c->peak * d, *root = job->peaks->root + c->peak * d * d;
    size_t bytes = sizeof(double) * (size_t)c->count;
    for (int i = 0; i < d; i++) {
        AT(c->z + (i + 1) * c->stride - WIDTH) = splat(0);
        memcpy(c->z + i * c->stride, job->rule->nodes + i * c->count, bytes);
    }
    if (job->rule->log_weight)
        memcpy(c->log_weight, job->rule->log_weight, bytes);
    else
        scramble_nodes(c, job->rule->key);
    for (int i = 0; i < d; i++)
        for (int k = 0; k < c->stride; k += WIDTH) {
            vd eta = splat(centre[i]);
            for (int j = 0; j <= i; j++) eta += root[i * d + j] * AT(c->z + j * c->stride + k);
            AT(c->eta + i * c->stride + k) = eta;
        }
    share_among_peaks(c, job->peaks, scratch);
}

static void probe_peak(const integrate_job *job, queue *q, cloud *c) {
    int d = c->d, size = job->problem->program.n_parameters;
    int64_t main_peak = c->subject * job->peaks->count;
    const double *centre = job->peaks->centre + main_peak * d;
    const double *root = job->peaks->root + main_peak * d * d;
    for (int j = 0; j < 2 * d; j++)
        for (int i = 0; i < d; i++)
            c->probes[j * d + i] = centre[i] + (j % 2 ? -1 : 1) * root[i * d + j / 2];
    for (int g = 0; job->points->n_groups > 1 && g < job->points->n_groups; g++)
        request(q, c->subject, job->points->anchor + g * size, packed_effects(c->probes, d), 2 * d,
                c->probed + g * 2 * d);
}

/* One Newton step, from the change in the likelihood's slope across the peak. */
static void find_shift(const integrate_job *job, cloud *c, int g) {
    int d = c->d;
    const double *root = job->peaks->root + c->subject * job->peaks->count * d * d;
    const double *here = c->probed + g * 2 * d, *base = c->probed;
    double *shift = c->shift + g * d;
    fill(shift, d, 0);
    for (int j = 0; g && j < d; j++) {
        double slope = 0.5 * ((here[2 * j] - base[2 * j]) - (here[2 * j + 1] - base[2 * j + 1]));
        for (int i = j; isfinite(slope) && i < d; i++) shift[i] += root[i * d + j] * slope;
    }
}

/* Sets each node's log weight in the posterior at point 0, and returns the largest. */
static double weigh_nodes(const cloud *c, double *posterior) {
    double top = -INFINITY;
    for (int k = 0; k < c->count; k++) {
        double square = 0;
        for (int i = 0; i < c->d; i++) square += c->eta[i * c->stride + k] * c->eta[i * c->stride + k];
        posterior[k] = c->log_weight[k] + c->loglik[k] - 0.5 * square;
        if (posterior[k] > top) top = posterior[k];
    }
    return top;
}

static void sum_nodes(const cloud *c, const carriages *carried, const double *posterior, double top,
                      vd *map, vd *loglik) {
    int d = c->d;
    for (int v = 0; v < carried->n_vectors; v++) {
        memcpy(map, carried->maps + v * d * (d + 1), sizeof(vd) * (size_t)(d * (d + 1)));
        for (int j = 0; j < d; j++) {
            vd shift = by_group(carried, v, c->shift + j, d);
            for (int i = j; i < d; i++) map[i * (d + 1) + d] += map[i * (d + 1) + j] * shift;
        }
        vd total = {0};
        for (int k = 0; k < c->count; k++)
            if (posterior[k] > top - 30)
                total += vexp((by_group(carried, v, c->loglik + k, c->stride) - top) +
                              c->log_weight[k] - 0.5 * carried_square(d, map, c->eta + k, c->stride));
        loglik[v] = top + (vlog(total) + carried->log_constant[v]);
    }
}

/* moments[d + 1][d]: the posterior mean of z, then of z z'. */
static void sum_moments(const cloud *c, double *posterior, double top, double *moments) {
    int d = c->d;
    vd total = {0};
    fill(posterior + c->count, c->stride - c->count, -INFINITY);
    for (int k = 0; k < c->stride; k += WIDTH) total += AT(posterior + k) = vexp(AT(posterior + k) - top);
    for (int i = -1; i < d; i++)
        for (int j = 0; j < d; j++) {
            vd sum = {0};
            for (int k = 0; k < c->stride; k += WIDTH)
                sum += AT(posterior + k) * AT(c->z + j * c->stride + k) *
                       (i < 0 ? splat(1) : AT(c->z + i * c->stride + k));
            moments[(i + 1) * d + j] = sum_lanes(sum) / sum_lanes(total);
        }
}

static cloud *open_clouds(const integrate_job *job, cs_worker *worker, int64_t first, int n) {
    int d = job->problem->program.n_effects, groups = job->points->n_groups;
    int stride = (int)pieces(job->rule->count, WIDTH) * WIDTH;
    int64_t wide = (int64_t)stride * (2 * d + 1 + groups), narrow = 2 * d * d + 3 * d * groups;
    cloud *clouds = SCRATCH(worker, cloud, n);
    double *nodes = SCRATCH(worker, double, n * wide), *rest = SCRATCH(worker, double, n * narrow);
    for (int i = 0; i < n; i++, nodes += wide, rest += narrow)
        clouds[i] = (cloud){
            .d = d, .count = job->rule->count, .stride = stride, .peak = job->which[first + i],
            .subject = job->which[first + i] / job->peaks->count, .z = nodes,
            .eta = nodes + d * stride, .log_weight = nodes + 2 * d * stride,
            .loglik = nodes + (2 * d + 1) * stride, .probes = rest, .probed = rest + 2 * d * d,
            .shift = rest + 2 * d * d + 2 * d * groups};
    return clouds;
}

static void integrate_task(const void *shared, cs_worker *worker, int64_t index) {
    const integrate_job *job = shared;
    const cs_points *points = job->points;
    int d = job->problem->program.n_effects, size = job->problem->program.n_parameters;
    int64_t first = index * job->batch;
    int n = (int)smaller(job->batch, job->n - first);
    queue *q = open_queue(job->problem, worker);
    carriages *carried = open_carriages(job->problem, points, worker);
    cloud *clouds = open_clouds(job, worker, first, n);
    double *scratch = SCRATCH(worker, double, clouds->stride + 2 * d + job->peaks->count);
    vd *map = SCRATCH(worker, vd, d * (d + 1)), *loglik = SCRATCH(worker, vd, carried->n_vectors);

    for (cloud *c = clouds; c < clouds + n; c++) {
        lay_nodes(job, c, scratch);
        probe_peak(job, q, c);
    }
    flush(q);
    for (cloud *c = clouds; c < clouds + n; c++)
        for (int g = 0; g < points->n_groups; g++) {
            find_shift(job, c, g);
            effect_view eta = {c->eta, 1, c->stride, c->shift + g * d};
            request(q, c->subject, points->anchor + g * size, eta, c->count, c->loglik + g * c->stride);
        }
    flush(q);
    for (int i = 0; i < n; i++) {
        cloud *c = clouds + i;
        double top = weigh_nodes(c, scratch);
        double volume = log_determinant(d, job->peaks->root + c->peak * d * d);
        fill_carriages(carried, points, c->subject);
        sum_nodes(c, carried, scratch, top, map, loglik);
        for (int p = 0; p < points->count; p++)
            job->loglik[(first + i) * points->count + p] = loglik[p / WIDTH][p % WIDTH] + volume;
        if (job->moments) sum_moments(c, scratch, top, job->moments + (first + i) * d * (d + 1));
    }
}

/* loglik[n][points] for the peaks numbered in `which`, counting along [subjects][peaks]; and, unless
 * it is NULL, moments[n][d + 1][d] at point 0. */
static int integrate(const cs_problem *problem, const cs_points *points, const cs_peaks *peaks,
                     const cs_rule *rule, int64_t n, const int64_t *which, double *loglik,
                     double *moments) {
    int64_t lanes = (int64_t)rule->count * points->n_groups;
    integrate_job job = {problem, points, peaks, rule, n, which, loglik, moments, items_per_task(lanes)};
    double sums = 2. * (double)n * rule->count * points->count;
    return cs_run(&problem->crew, integrate_task, &job, pieces(n, job.batch),
                  walk_nanoseconds(problem, (double)(n * lanes)) + sums);
}
