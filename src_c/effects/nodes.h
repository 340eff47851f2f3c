/* Lays a rule's nodes over one peak of a subject's posterior, with weights for plain volume. */
#pragma once
#include "effects/bend.h"
#include "filters/likelihood.h"
#include "simd/random.h"

typedef struct {
    const cs_problem *problem;
    const cs_points *points;
    const cs_peaks *peaks;
    const double *reshape;
    const cs_rule *rule;
    int64_t n;
    const int64_t *which;
    double *loglik, *moments;
    int batch, n_bend_probes, is_thinned, n_draws;
} integrate_job;

typedef struct {
    int32_t node, times;
} pick;

/* The nodes of one peak. Their arrays are padded to `stride`, a whole number of vectors. */
typedef struct {
    int d, count, stride;
    int64_t subject, peak;
    double log_volume;
    double *z, *eta;    /* [d][stride]: standardised, and as deviates */
    double *log_weight; /* [stride] */
    double *loglik;     /* [groups][stride] */
    double *probes;     /* [2 d][d]: one SD either side of the subject's main peak */
    double *probed;     /* [groups][2 d] */
    double *shift;      /* [groups][d] */
    double *bend_probes, *bend_probed;
    int n_picks;
    pick *picks;
    double *picked; /* [picks][d] */
} cloud;

#define THIN_AXIS 0.05 /* of the population's SD */
#define FINE_RULE 200

/* Turns points of the unit cube into independent draws with tails heavier than exponential, after
 * a random digital shift, which keeps a Sobol net a net. */
static void scramble_nodes(cloud *c, uint64_t key, int64_t rank) {
    uint64_t counter = stream_counter(key, (uint64_t)(c->subject << 8 | rank));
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

/* Far out, a thin crest strays from any fitted curve. So where a fine rule meets a thin last axis,
 * each node finds the crest and its width for itself, by a Newton step along that axis. `offset` is
 * the node's standardised distance from the crest, and `eta` does not yet include it. */
static void follow_crest(const integrate_job *job, queue *q, cloud *c, double width,
                         const double *offset, double *probed) {
    int d = c->d;
    double *last = c->eta + (d - 1) * c->stride;
    fill(c->shift, d, 0);
    for (int side = 0; side < 3; side++) {
        c->shift[d - 1] = (side - 1) * width;
        request(q, c->subject, job->points->anchor, (effect_view){c->eta, 1, c->stride, c->shift},
                c->count, probed + side * c->stride);
    }
    flush(q);
    for (int k = 0; k < c->count; k++) {
        double behind = probed[k], here = probed[c->stride + k], ahead = probed[2 * c->stride + k];
        double curvature = fmax(2 * here - ahead - behind + width * width, 0.01);
        double step = (0.5 * (ahead - behind) - width * last[k]) / curvature;
        if (!isfinite(step)) step = 0, curvature = 1;
        last[k] += width * (step + offset[k] / sqrt(curvature));
        c->log_weight[k] -= 0.5 * log(curvature);
    }
}

/* With several peaks, each integrates its share of the posterior: its normal approximation's part
 * in the sum of all of theirs. The main peak's has heavy tails, so that a lesser one is never left
 * with ground that its own nodes do not reach. */
static void share_among_peaks(cloud *c, const cs_peaks *peaks, vd *z) {
    int d = c->d;
    int64_t first = c->subject * peaks->count;
    if (peaks->count == 1 || peaks->log_mass[first + 1] == -INFINITY) return;
    vd *height = z + d, *share = height + peaks->count;
    int n = 0;
    for (; n < peaks->count && peaks->log_mass[first + n] > -INFINITY; n++)
        height[n] = splat(peaks->log_mass[first + n] -
                          log_determinant(d, peaks->root + (first + n) * d * d));
    for (int k = 0; k < c->stride; k += WIDTH) {
        for (int p = 0; p < n; p++) {
            const double *centre = peaks->centre + (first + p) * d,
                         *root = peaks->root + (first + p) * d * d;
            for (int i = 0; i < d; i++) {
                z[i] = AT(c->eta + i * c->stride + k) - centre[i];
                for (int j = 0; j < i; j++) z[i] -= root[i * d + j] * z[j];
                z[i] *= 1 / root[i * d + i];
            }
            vd square = inner(d, z, z);
            share[p] = height[p] - 0.5 * (p ? square : (10. + d) * vlog(1 + square / 10));
        }
        vd total = {0};
        for (int p = 0; p < n; p++) {
            vd ratio = share[p] - share[c->peak - first];
            if (any(MASK(ratio > -40))) total += vexp(ratio);
        }
        if (n) AT(c->log_weight + k) -= vlog(total);
    }
}

/* A node is reshaped, bent, and then placed by the peak's centre and root. */
static void lay_nodes(const integrate_job *job, queue *q, cloud *c, double *scratch, vd *shaped) {
    int d = c->d;
    const double *centre = job->peaks->centre + c->peak * d,
                 *root = job->peaks->root + c->peak * d * d;
    size_t bytes = sizeof(double) * (size_t)c->count;
    for (int i = 0; i < d; i++) {
        AT(c->z + (i + 1) * c->stride - WIDTH) = splat(0);
        memcpy(c->z + i * c->stride, job->rule->nodes + i * c->count, bytes);
    }
    if (job->rule->log_weight)
        memcpy(c->log_weight, job->rule->log_weight, bytes);
    else
        scramble_nodes(c, job->rule->key, c->peak % job->peaks->count);
    if (job->n_bend_probes) find_bend(d, c->bend_probes, c->bend_probed, scratch);
    const double *map = job->reshape + c->subject * d * (d + 1);
    int is_main = c->peak % job->peaks->count == 0;
    int is_thin = d > 1 && c->count >= FINE_RULE && root[d * d - 1] < THIN_AXIS;
    double *offset = scratch + d * d * d;
    c->log_volume = log_determinant(d, root);
    for (int i = 0; is_main && i < d; i++) c->log_volume += log(map[i * (d + 2)]);
    for (int k = 0; k < c->stride; k += WIDTH) {
        for (int i = 0; i < d; i++) {
            const double *z = c->z + k;
            shaped[i] = is_main ? splat(map[i * (d + 1) + d]) : AT(z + i * c->stride);
            for (int j = 0; is_main && j <= i; j++)
                shaped[i] += map[i * (d + 1) + j] * AT(z + j * c->stride);
            AT(c->eta + i * c->stride + k) = splat(centre[i]);
        }
        for (int j = 0; j < d; j++) {
            vd x = shaped[j];
            if (is_thin && j == d - 1) *(vd_unaligned *)(offset + k) = x, x = splat(0);
            int is_bent =
                job->n_bend_probes && (job->rule->log_weight || root[j * d + j] < THIN_AXIS);
            for (int b = 0; is_bent && b < j; b++)
                for (int a = 0; a <= b; a++)
                    x += scratch[(j * d + b) * d + a] * shaped[a] * shaped[b];
            for (int i = j; i < d; i++) AT(c->eta + i * c->stride + k) += root[i * d + j] * x;
        }
    }
    if (is_thin) follow_crest(job, q, c, root[d * d - 1], offset, offset + c->stride);
    share_among_peaks(c, job->peaks, shaped);
}
