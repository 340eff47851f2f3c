/* Chooses ancestors in proportion to their weights. Both schemes return them in order. */
#pragma once
#include "random.h"

/* Replaces values by their running sums. Each group of four waits only for the last one's total. */
static void accumulate(int count, double *x) {
    double total = 0;
    for (int k = 0; k < count; k += 4) {
        double second = x[k] + x[k + 1], third = second + x[k + 2], fourth = third + x[k + 3];
        x[k] += total, x[k + 1] = total + second, x[k + 2] = total + third;
        x[k + 3] = total += fourth;
    }
}

/* `running` holds the weights' running sums; the last is positive. One uniform `u` places `count`
 * evenly spaced pointers, so each number of offspring is within 1 of its expectation. */
static void resample_systematic(int32_t n, const double *running, double u, int32_t count,
                                int32_t *ancestors) {
    double scale = count / running[n - 1];
    memset(ancestors, 0, sizeof *ancestors * (size_t)count);
    /* Marking where each one's offspring begin, then spreading the marks, needs no search. */
    for (int32_t i = 0; i < n - 1 && running[i] < running[n - 1]; i++) {
        int64_t first = (int64_t)(running[i] * scale + u);
        if (first < count) ancestors[first] = i + 1;
    }
    for (int32_t k = 1; k < count; k++)
        ancestors[k] = ancestors[k] > ancestors[k - 1] ? ancestors[k] : ancestors[k - 1];
}

/* Independent draws. Each of the uniforms[count] gives the least of those that remain. */
static void resample_multinomial(int32_t n, const double *running, const double *uniforms,
                                 int32_t count, int32_t *ancestors) {
    double log_above = 0, total = running[n - 1];
    for (int32_t k = 0, i = 0; k < count; k++) {
        log_above += log(uniforms[k]) / (count - k);
        while (running[i] < total && running[i] <= -expm1(log_above) * total) i++;
        ancestors[k] = i;
    }
}
