/* exp and log on vectors, to a few units in the last place, over the whole range of doubles; and
 * the log of the gamma function. */
#pragma once
#include "simd/vector.h"

#define LOG_2PI 1.8378770664093454836
#define LOG_2 0.69314718055994530942
#define LOG_2_HEAD 0x1.62e42fefa38p-1 /* its product with any exponent is exact */
#define LOG_2_TAIL 0x1.ef35793c7673p-45
#define ROUNDER 0x1.8p52 /* adding it leaves the nearest integer in the low bits */

/* c[0] + c[1] x + ..., as two interleaved Horner chains; `count` is even. */
INLINE vd polynomial(vd x, const double *c, int count) {
    vd square = x * x, even = splat(c[count - 2]), odd = splat(c[count - 1]);
#pragma GCC unroll 12
    for (int k = count - 4; k >= 0; k -= 2) {
        even = even * square + c[k];
        odd = odd * square + c[k + 1];
    }
    return even + x * odd;
}

INLINE vd power_of_two(vd rounded) { return (vd)(((vu)rounded << 52) + BITS_OF_ONE); }

/* Returns exp(x), and sets exp(x) - 1 without cancellation. */
INLINE vd exp_and_expm1(vd x, vd *minus_one) {
    static const double series[] = {
        1. / 2,     1. / 6,      1. / 24,      1. / 120,      1. / 720,       1. / 5040,
        1. / 40320, 1. / 362880, 1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800,
    };
    x = vmin(vmax(x, splat(-746)), splat(710));
    vd k = (x * (1 / LOG_2) + ROUNDER) - ROUNDER;
    vd r = (x - k * LOG_2_HEAD) - k * LOG_2_TAIL;
    vd small = r + r * r * polynomial(r, series, 12);
#ifdef VECTOR_SCALE
    vd whole = VECTOR_SCALE(1 + small, k);
#else
    /* Two factors, since 2^k alone would overflow or underflow at the ends of the range. */
    vd half = k * 0.5 + ROUNDER, rest = (k - (half - ROUNDER)) + ROUNDER;
    vd whole = (1 + small) * power_of_two(half) * power_of_two(rest);
#endif
    *minus_one = choose(MASK(k == 0), small, whole - 1);
    return whole;
}

INLINE vd vexp(vd x) {
    vd unused;
    return exp_and_expm1(x, &unused);
}

/* For x of at most 0, to eight digits, as for a particle's weight. */
INLINE vd quick_exp(vd x) {
    vd rounded = x * (1 / LOG_2) + ROUNDER, r = x - (rounded - ROUNDER) * LOG_2, q = r * r;
    vd low = (1 + r) + q * (1. / 2 + r * (1. / 6));
    vd high = (1. / 24 + r * (1. / 120)) + q * (1. / 720 + r * (1. / 5040));
    return keep(MASK(x > -700), (low + q * q * high) * power_of_two(rounded));
}

INLINE vd vexpm1(vd x) {
    vd result;
    exp_and_expm1(x, &result);
    return result;
}

/* Returns m in [1, 2) and sets e, where a positive normal x is m 2^e. */
INLINE vd split_exponent(vd x, vd *exponent) {
    *exponent = (vd)((vu)x >> 52 | (vu)splat(0x1p52)) - (0x1p52 + 1023);
    return (vd)(((vu)x & 0x000fffffffffffffu) | BITS_OF_ONE);
}

/* log(x 2^shift) for positive normal x, by the series of 2 atanh((m - 1) / (m + 1)). */
INLINE vd log_normal_range(vd x, vd shift) {
    static const double series[] = {2. / 3,  2. / 5,  2. / 7,  2. / 9,  2. / 11,
                                    2. / 13, 2. / 15, 2. / 17, 2. / 19, 2. / 21};
    vd exponent, m = split_exponent(x, &exponent);
    vu high = MASK(m > 1.4142135623730951);
    m = choose(high, 0.5 * m, m);
    exponent += shift + keep(high, splat(1));
    vd s = (m - 1) / (m + 1), square = s * s;
    vd tail = s * square * polynomial(square, series, 10) + exponent * LOG_2_TAIL;
    return exponent * LOG_2_HEAD + (2 * s + tail);
}

INLINE vd vlog(vd x) {
    vu tiny = MASK(x < 0x1p-1022);
    vd result = log_normal_range(choose(tiny, x * 0x1p54, x), keep(tiny, splat(-54)));
    vd special = choose(MASK(x == 0), splat(-INFINITY), choose(MASK(x < 0), splat(NAN), x));
    return choose(MASK(x > 0) & MASK(x < INFINITY), result, special);
}

INLINE double log_add(double a, double b) {
    if (!(a > -INFINITY && b > -INFINITY)) return a > -INFINITY ? a : b > -INFINITY ? b : -INFINITY;
    return fmax(a, b) + log1p(exp(-fabs(a - b)));
}

/* For positive x: Stirling's series, eight further on if x is small. */
static vd vlgamma(vd x) {
    static const double series[] = {1. / 12,    -1. / 360, 1. / 1260,
                                    -1. / 1680, 1. / 1188, -691. / 360360};
    vu small = MASK(x < 1e3);
    vd rising = x, far = x + keep(small, splat(8)), inverse = 1 / far;
    for (int k = 1; k < 8; k++) rising *= x + k;
    vd value = (far - 0.5) * vlog(far) - far + 0.5 * LOG_2PI - keep(small, vlog(rising));
    value += inverse * polynomial(inverse * inverse, series, 6);
    return choose(MASK(x > 0), value, splat(NAN));
}
