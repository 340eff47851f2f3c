/* Chooses ancestors in proportion to their weights. Both schemes return them in order. */
#pragma once
#include "random.h"

enum { STRETCH = 4, CHUNK = 16 };
typedef int32_t stretch __attribute__((vector_size(4 * STRETCH), aligned(4), may_alias));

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
    /* Each one writes a whole stretch from where its offspring begin, and later ones write over the
     * excess. That needs no search, and almost never a branch that depends on the weights. */
    int64_t begin = 0;
    int32_t i = 0, last = n - 1;
    while (last && running[last - 1] == running[n - 1]) last--;
    for (stretch copies = {0}; i + CHUNK <= last;) {
        int32_t ends[CHUNK];
        for (int k = 0; k < CHUNK; k++) ends[k] = (int32_t)(running[i + k] * scale + u);
        if (ends[CHUNK - 1] > count - STRETCH) break;
        for (int k = 0; k < CHUNK; begin = ends[k++], i++, copies += 1) {
            *(stretch *)(ancestors + begin) = copies;
            while (__builtin_expect(ends[k] - begin > STRETCH, 0))
                *(stretch *)(ancestors + (begin += STRETCH)) = copies;
        }
    }
    for (; begin < count; begin++) {
        while (i < last && (int64_t)(running[i] * scale + u) <= begin) i++;
        ancestors[begin] = i;
    }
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

typedef struct {
    double value, weight;
    int32_t lane;
} ranked;

/* A merge sort, which unlike qsort may meet NaN. Returns whichever of the two holds the result. */
static const ranked *sort_ranked(int n, ranked *from, ranked *to) {
    for (int width = 1; width < n; width *= 2) {
        for (int first = 0; first < n; first += 2 * width) {
            int middle = (int)smaller(first + width, n), end = (int)smaller(middle + width, n);
            for (int k = first, a = first, b = middle; k < end; k++) {
                int is_later = a == middle || (b < end && from[b].value < from[a].value);
                to[k] = from[is_later ? b : a];
                b += is_later, a += !is_later;
            }
        }
        ranked *sorted = to;
        to = from, from = sorted;
    }
    return from;
}
