/* Weighs a set of nodes at point 0, and sums it at every point. */
#pragma once
#include "effects/control.h"

/* Sets each node's log weight in the posterior at point 0, and returns the largest. */
static double weigh_nodes(const node_set *c, double *posterior) {
    double top = -INFINITY;
    for (int k = 0; k < c->count; k++) {
        double square = 0;
        for (int i = 0; i < c->d; i++)
            square += c->eta[i * c->stride + k] * c->eta[i * c->stride + k];
        posterior[k] = c->log_weight[k] + c->loglik[k] - 0.5 * square;
        if (posterior[k] > top) top = posterior[k];
    }
    return top;
}

/* The log of the sum at vector `v` of the points, in units of exp(top) so that nothing overflows.
 * If the nodes' `posterior` is given, those that are negligible in it are skipped. */
static vd sum_nodes(const node_set *c, const eta_maps *to_points, int v, const double *posterior,
                    double top, vd *map) {
    int d = c->d;
    memcpy(map, to_points->maps + v * d * (d + 1), sizeof(vd) * (size_t)(d * (d + 1)));
    for (int j = 0; j < d; j++) {
        vd shift = by_group(to_points, v, c->shift + j, d);
        for (int i = j; i < d; i++) map[i * (d + 1) + d] += map[i * (d + 1) + j] * shift;
    }
    vd total = {0};
    for (int k = 0; k < c->count && top > -INFINITY; k++)
        if (!posterior || posterior[k] >= top - 30)
            total += vexp((by_group(to_points, v, c->loglik + k, c->stride) - top) +
                          c->log_weight[k] - 0.5 * mapped_square(d, map, c->eta + k, c->stride));
    return top + (vlog(total) + to_points->log_constant[v]);
}
