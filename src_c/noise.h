/* Turns a normal distribution of the states into a draw from it. */
#pragma once
#include "block.h"

/* Adds root * z to one vector of states, where root root' is a covariance that may be singular. */
INLINE void add_noise(block *b, int m, int v, const vd *covariance, const row *z, vd *root) {
    for (int i = 0; i < m; i++)
        for (int j = 0; j <= i; j++) {
            vd rest = covariance[i * m + j];
            for (int k = 0; k < j; k++) rest -= root[i * m + k] * root[j * m + k];
            if (j < i)
                root[i * m + j] = keep(MASK(root[j * m + j] != 0), rest / root[j * m + j]);
            else
                root[i * m + i] = keep(~MASK(rest <= 1e-14 * covariance[i * m + i]), vsqrt(rest));
            b->states[i].v[v] += root[i * m + j] * z[j].v[v];
        }
}
