/* The limit: the bootstrap filter for the growth model alone, with csaem's own normals, exp and
 * resampling fused into two loops for AVX2. The count must be a multiple of 4. */
#include <immintrin.h>

#define WIDTH 4
#define VECTOR_SQRT(x) _mm256_sqrt_pd(x)
#define VECTOR_SQRT_SINGLE(x) _mm256_sqrt_ps(x)
#define VECTOR_MIN(x, y) _mm256_min_pd(x, y)
#define VECTOR_MAX(x, y) _mm256_max_pd(x, y)
#define VECTOR_ANY(mask) (_mm256_movemask_pd((__m256d)(mask)) != 0)
#include "../../src_c/resample.h"

enum { MOST = 100000 };
static streams source;
static uint64_t counter;

void prepare(uint64_t seed) { open_streams(&source, counter = seed, 0, LANES); }

double loglik(const double *y, int n_rows, int count) {
    static vd generations[2][MOST / WIDTH], weight[MOST / WIDTH];
    static int32_t ancestors[MOST];
    double total = 0;
    row noise;
    for (int j = 0, used = VECTORS; j < n_rows; j++) {
        vd *x = generations[j % 2], top = splat(-INFINITY);
        double forcing = 8 * cos(1.2 * (j + 1)), *running = (double *)weight;
        for (int v = 0; v < count / WIDTH; v++) {
            if (used == VECTORS) draw_normal(&source, &noise), used = 0;
            vd old = gather((double *)generations[1 - j % 2], ancestors + v * WIDTH);
            vd mean = 0.5 * old + 25 * old / (1 + old * old) + forcing, z = noise.v[used++];
            x[v] = j ? mean + sqrt(10) * z : sqrt(5) * z;
            vd residual = y[j] - 0.05 * x[v] * x[v];
            top = vmax(top, weight[v] = -0.05 * residual * residual);
        }
        double highest = largest_lane(top);
        for (int v = 0; v < count / WIDTH; v++) weight[v] = vexp(weight[v] - highest);
        accumulate(count, running);
        total += highest + log(running[count - 1] / count / sqrt(20 * M_PI));
        double u = (double)(split_mix(&counter) >> 11) * 0x1p-53;
        resample_systematic(count, running, u, count, ancestors);
    }
    return total;
}
