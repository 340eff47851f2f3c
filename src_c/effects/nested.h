/* A grid and a coarser one as one rule, for a likelihood that is costly at each node.
 *
 * What a small move of the parameters does to a node's log-likelihood is a smooth function of the
 * effects. So it is found on the coarser grid alone, and interpolated to the finer one.
 */
#pragma once
#include "effects/nodes.h"

INLINE int first_coarse(const cs_rule *rule) { return rule->count - rule->n_coarse; }

static node_set coarse_part(const cs_rule *rule, const node_set *c) {
    node_set part = *c;
    int first = first_coarse(rule);
    part.count = rule->n_coarse, part.eta += first, part.log_weight += first, part.loglik += first;
    return part;
}

/* Not across effects at which the data are impossible. Group 0 must be known. */
static int can_interpolate(const cs_rule *rule, const node_set *c) {
    double total = 0;
    for (int k = first_coarse(rule); k < rule->count; k++) total += c->loglik[k];
    return isfinite(total);
}

static void interpolate_changes(const cs_rule *rule, node_set *c, int n_groups) {
    int first = first_coarse(rule);
    const double *base = c->loglik;
    for (double *own = c->loglik + c->stride; --n_groups; own += c->stride)
        for (int k = 0; k < first; k++) {
            const double *weight = rule->interpolation + k * rule->n_coarse;
            own[k] = base[k];
            for (int j = first; j < rule->count; j++) own[k] += *weight++ * (own[j] - base[j]);
        }
}

/* Sets `loglik` for every group. */
static void evaluate_nested(const integrate_job *job, queue *q, node_set *sets, int n) {
    const cs_points *points = job->points;
    int size = job->problem->program.n_parameters;
    for (node_set *c = sets; c < sets + n; c++)
        request(q, c->subject, points->anchor, (effect_view){c->eta, 1, c->stride, NULL}, c->count,
                c->loglik);
    flush(q);
    for (node_set *c = sets; c < sets + n; c++) {
        int first = can_interpolate(job->rule, c) ? first_coarse(job->rule) : 0;
        for (int g = 1; g < points->n_groups; g++)
            request(q, c->subject, points->anchor + g * size,
                    (effect_view){c->eta + first, 1, c->stride, c->shift + g * c->d},
                    c->count - first, c->loglik + g * c->stride + first);
    }
    flush(q);
    for (node_set *c = sets; c < sets + n; c++)
        if (can_interpolate(job->rule, c)) interpolate_changes(job->rule, c, points->n_groups);
}
