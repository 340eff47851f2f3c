/* Normal distributions held as a mean and a root R, whose covariance is R R'. */
#pragma once
#include "simd/vector.h"

/* The lower factor of a covariance that may be singular. Its upper part is set to 0. */
INLINE void semidefinite_root(int m, const vd *covariance, vd *root) {
    for (int i = 0; i < m; i++)
        for (int j = 0; j < m; j++) {
            vd rest = covariance[i * m + j], *entry = root + i * m + j;
            if (j <= i) rest -= inner(j, root + i * m, root + j * m);
            if (j < i) *entry = keep(MASK(root[j * m + j] != 0), rest / root[j * m + j]);
            if (j == i) *entry = keep(~MASK(rest <= 1e-14 * covariance[i * m + i]), vsqrt(rest));
            if (j > i) *entry = splat(0);
        }
}

/* Sets loading[q] = R' a for R[m][q], and returns the variance of a . x. */
INLINE vd project(int m, int q, const vd *root, const vd *a, vd *loading) {
    for (int k = 0; k < q; k++) {
        loading[k] = a[0] * root[k];
        for (int i = 1; i < m; i++) loading[k] += a[i] * root[i * q + k];
    }
    return inner(q, loading, loading);
}

/* Potter's update on a measurement of a . x, which has the given loading, `residual` and `total`
 * variance, of which `error` is its own. */
INLINE void condition(int m, int q, vd *mean, vd *root, const vd *loading, vd residual, vd error,
                      vd total) {
    vd precision = 1 / total, shrink = vsqrt(error * precision), damping = 1 / (1 + shrink);
    for (int i = 0; i < m; i++) {
        vd gain = inner(q, root + i * q, loading) * precision;
        mean[i] += gain * residual;
        if (q == 1) root[i] *= shrink;
        for (int k = 0; q > 1 && k < q; k++) root[i * q + k] -= gain * damping * loading[k];
    }
}
