/* Random numbers: one xoshiro256++ generator per lane, and Box-Muller normals.
 *
 * A lane's stream depends only on a key and the lane's own number, never on its neighbours, the
 * thread or the vector width.
 */
#pragma once
#include "maths.h"

typedef struct {
    vu state[VECTORS][4];
    row spare; /* Box-Muller makes normals in pairs */
    int n_vectors, has_spare;
} streams;

/* SplitMix64: advances the counter and returns a hash of it. */
static uint64_t split_mix(uint64_t *counter) {
    uint64_t z = *counter += 0x9e3779b97f4a7c15u;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9u;
    z = (z ^ z >> 27) * 0x94d049bb133111ebu;
    return z ^ z >> 31;
}

static uint64_t stream_counter(uint64_t key, uint64_t number) { return key ^ split_mix(&number); }

/* Gives `count` lanes, which follow the first `lane`, the streams numbered from `first`. */
static void add_streams(streams *s, int lane, uint64_t key, int64_t first, int count) {
    s->n_vectors = (int)pieces(lane + count, WIDTH);
    s->has_spare = 0;
    for (; lane < s->n_vectors * WIDTH; lane++) {
        uint64_t counter = stream_counter(key, (uint64_t)first++);
        for (int word = 0; word < 4; word++)
            s->state[lane / WIDTH][word][lane % WIDTH] = split_mix(&counter);
    }
}

static void open_streams(streams *s, uint64_t key, int64_t first, int count) {
    add_streams(s, 0, key, first, count);
}

INLINE vu rotate(vu x, int bits) { return x << bits | x >> (64 - bits); }

INLINE vu random_bits(vu *state) {
    vu result = rotate(state[0] + state[3], 23) + state[0], shifted = state[1] << 17;
    state[2] ^= state[0];
    state[3] ^= state[1];
    state[1] ^= state[2];
    state[0] ^= state[3];
    state[2] ^= shifted;
    state[3] = rotate(state[3], 45);
    return result;
}

/* The top 52 bits as a number strictly between 0 and 1. */
INLINE vd unit_interval(vu bits) { return (vd)(bits >> 12 | BITS_OF_ONE) - (1 - 0x1p-53); }

static void draw_uniform(streams *s, row *out) {
    for (int v = 0; v < s->n_vectors; v++) out->v[v] = unit_interval(random_bits(s->state[v]));
}

static void draw_normal(streams *s, row *out) {
    static const double sine_series[] = {
        1,           -1. / 6,        1. / 120,        -1. / 5040,
        1. / 362880, -1. / 39916800, 1. / 6227020800, -1. / 1307674368000,
    };
    static const double cosine_series[] = {
        1,          -1. / 2,       1. / 24,        -1. / 720,
        1. / 40320, -1. / 3628800, 1. / 479001600, -1. / 87178291200,
    };
    s->has_spare = !s->has_spare;
    if (!s->has_spare) {
        for (int v = 0; v < s->n_vectors; v++) out->v[v] = s->spare.v[v];
        return;
    }
    for (int v = 0; v < s->n_vectors; v++)
        out->v[v] = vsqrt(-log_normal_range(unit_interval(random_bits(s->state[v])), splat(0)));
    /* An angle within 45 degrees of the diagonal covers one quadrant; two more bits choose which.
     */
    for (int v = 0; v < s->n_vectors; v++) {
        vu bits = random_bits(s->state[v]);
        vd angle = (unit_interval(bits) - 0.5) * 1.5707963267948966, square = angle * angle;
        vd sine = angle * polynomial(square, sine_series, 8);
        vd cosine = polynomial(square, cosine_series, 8), radius = out->v[v];
        out->v[v] = (vd)((vu)(radius * (cosine - sine)) ^ (bits << 52 & SIGN_BIT));
        s->spare.v[v] = (vd)((vu)(radius * (cosine + sine)) ^ (bits << 53 & SIGN_BIT));
    }
}

/* From the first lane's stream. */
static double one_uniform(streams *s) { return unit_interval(random_bits(s->state[0]))[0]; }

static double one_normal(streams *s) {
    row drawn;
    draw_normal(s, &drawn);
    return drawn.lane[0];
}

/* Fills `out` with uniform or normal draws, taken in turn from the first LANES streams. */
static void draw(uint64_t key, int normal, int64_t n, double *out) {
    streams s;
    row drawn;
    open_streams(&s, key, 0, LANES);
    for (int64_t i = 0; i < n; i += LANES) {
        (normal ? draw_normal : draw_uniform)(&s, &drawn);
        memcpy(out + i, drawn.lane, sizeof(double) * (size_t)smaller(LANES, n - i));
    }
}
