/* The bootstrap filter for the growth model alone, as one would write it in scalar C: xoshiro256++,
 * a ziggurat for the normals, libm's exp, and systematic resampling at every step. */
#include <math.h>
#include <stdint.h>

enum { LAYERS = 256, MOST = 100000 };
static uint64_t state[4];
static double edge[LAYERS + 1], density[LAYERS + 1];

static uint64_t bits(void) {
    uint64_t sum = state[0] + state[3], result = (sum << 23 | sum >> 41) + state[0];
    uint64_t shifted = state[1] << 17;
    state[2] ^= state[0];
    state[3] ^= state[1];
    state[1] ^= state[2];
    state[0] ^= state[3];
    state[2] ^= shifted;
    state[3] = state[3] << 45 | state[3] >> 19;
    return result;
}

static double uniform(void) { return (double)((bits() >> 11) | 1) * 0x1p-53; }

static double beyond(double base) {
    double x;
    do x = -log(uniform()) / base;
    while (x * x > -2 * log(uniform()));
    return base + x;
}

static inline double normal(void) {
    while (1) {
        uint64_t drawn = bits();
        int layer = drawn % LAYERS;
        double x = (double)((int64_t)drawn >> 11) * 0x1p-52 * edge[layer];
        if (fabs(x) < edge[layer + 1]) return x;
        if (!layer) return copysign(beyond(edge[1]), x);
        double height = density[layer] + (density[layer + 1] - density[layer]) * uniform();
        if (height < exp(-0.5 * x * x)) return x;
    }
}

void prepare(uint64_t seed) {
    const double base = 3.6541528853610088, area = 0.00492867323399; /* Marsaglia and Tsang */
    for (int i = 0; i < 4; i++) state[i] = (seed + (uint64_t)i + 1) * 0x9e3779b97f4a7c15u;
    edge[1] = base, density[1] = exp(-0.5 * base * base), edge[0] = area / density[1];
    for (int i = 2; i < LAYERS; i++) {
        density[i] = density[i - 1] + area / edge[i - 1];
        edge[i] = sqrt(-2 * log(density[i]));
    }
    edge[LAYERS] = 0, density[LAYERS] = 1;
}

double loglik(const double *y, int n_rows, int count) {
    static double old[MOST], x[MOST], weight[MOST];
    double total = 0;
    for (int j = 0; j < n_rows; j++) {
        double forcing = 8 * cos(1.2 * (j + 1)), top = -INFINITY, sum = 0;
        for (int i = 0; i < count; i++) {
            double mean = j ? 0.5 * old[i] + 25 * old[i] / (1 + old[i] * old[i]) + forcing : 0;
            x[i] = mean + (j ? sqrt(10) : sqrt(5)) * normal();
            double residual = y[j] - 0.05 * x[i] * x[i];
            weight[i] = -0.05 * residual * residual;
            top = weight[i] > top ? weight[i] : top;
        }
        for (int i = 0; i < count; i++) weight[i] = sum += exp(weight[i] - top);
        total += top + log(sum / count / sqrt(20 * M_PI));
        double spacing = sum / count, pointer = uniform() * spacing;
        for (int i = 0, k = 0; i < count; i++, pointer += spacing) {
            while (weight[k] < pointer && k + 1 < count) k++;
            old[i] = x[k];
        }
    }
    return total;
}
