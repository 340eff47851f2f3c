/* Logs of tail probabilities that stay finite far out. */
#pragma once
#include "simd/maths.h"

enum { MOST_TERMS = 100000 };

/* log(1 - x), with the rounding of the difference undone. */
INLINE vd log_of_rest(vd x) {
    vd rest = 1 - x;
    return vlog(rest) - (x - (1 - rest)) / rest;
}

static vd log_complement(vd log_p) {
    vd minus_one, p = exp_and_expm1(log_p, &minus_one);
    return choose(MASK(log_p > -LOG_2), vlog(-minus_one), log_of_rest(p));
}

/* Of the standard normal below x. With t = 2 / (2 + z), the series is a Chebyshev fit of
 * log(erfc(z) / t) + z^2 in 2 t - 1. */
static vd log_ndtr(vd x) {
    static const double series[] = {
        -0.67179408405669215,   0.67264322397765672,    0.047343306841863752,
        -0.046895610231160821,  -0.0098726893641084612, 0.0088249385561138294,
        0.0017589335075480397,  -0.0023458124784660516, -0.00014624628859718251,
        0.00067367853713699214, -9.3738942091802613e-5, -0.00017430116360991256,
        7.1418087672045428e-5,  3.1737328155349399e-5,  -3.0237808255729663e-5,
        1.6080205095438631e-7,  8.6624944829869654e-6,  -2.9942941183632981e-6,
        -1.4094127307024032e-6, 1.3137199073509628e-6,  -4.1484920834137308e-8,
        -3.0865598204020785e-7, 7.7460013453608426e-8,  3.6758785381833511e-8,
        -1.277650623749424e-8,  -1.114146642189226e-9};
    vd t = 2 / (2 + vabs(x) * sqrt(0.5));
    vd far = vlog(0.5 * t) + polynomial(2 * t - 1, series, 26) - 0.5 * x * x;
    if (!any(MASK(x > 0))) return far;
    return choose(MASK(x > 0), log_of_rest(vexp(far)), far);
}

/* Lentz's way through b0 + a1 / (b1 + a2 / (b2 + ...)). A lane stops once it has converged, so that
 * its value does not depend on its neighbours. */
typedef struct {
    vd value, upper, lower;
    vu is_open;
} fraction;

/* Returns the lanes that the term has changed. */
INLINE vu add_term(fraction *f, vd a, vd b) {
    f->upper = b + a / f->upper + 1e-300, f->lower = 1 / (b + a * f->lower + 1e-300);
    vd factor = f->upper * f->lower;
    f->value = choose(f->is_open, f->value * factor, f->value);
    return MASK(vabs(factor - 1) > 1e-15);
}

/* Of Beta(a, b) below x. A shape that is not positive puts all the mass at that end. */
static vd log_beta_below(vd x, vd a, vd b) {
    vu is_inside = MASK(a > 0) & MASK(b > 0) & MASK(x > 0) & MASK(x < 1);
    vu is_far = MASK(x > (a + 1) / (a + b + 2)); /* then the other tail converges faster */
    vd p = choose(is_far, b, a), q = choose(is_far, a, b), y = choose(is_far, 1 - x, x);
    fraction f = {splat(1), splat(1), splat(0), is_inside};
    for (double k = 0; k < MOST_TERMS && any(f.is_open); k++) {
        vd at = p + 2 * k;
        add_term(&f, -(p + k) * (p + q + k) * y / (at * (at + 1)), splat(1));
        f.is_open &= add_term(&f, (k + 1) * (q - k - 1) * y / ((at + 1) * (at + 2)), splat(1));
    }
    vd power = a * vlog(x) + b * log_of_rest(x) + vlgamma(a + b) - vlgamma(a) - vlgamma(b);
    vd tail = power - vlog(p * f.value), sum = x + a + b;
    vd edge = keep(MASK(b <= 0) | (MASK(a > 0) & MASK(x <= 0)), splat(-INFINITY));
    return choose(is_inside, choose(is_far, log_complement(tail), tail),
                  choose(MASK(sum == sum), edge, sum));
}

/* Of Gamma(shape) below x, or else above it. */
static vd log_gamma_tail(vd x, vd shape, vd is_above) {
    vu is_inside = MASK(shape > 0) & MASK(x > 0), is_far = MASK(x > shape + 1);
    fraction f = {x + 1 - shape, x + 1 - shape, splat(0), is_inside & is_far};
    for (double k = 1; k < MOST_TERMS && any(f.is_open); k++)
        f.is_open &= add_term(&f, k * (shape - k), x + 2 * k + 1 - shape);
    vd term = 1 / shape, series = term;
    vu is_open = is_inside & ~is_far;
    for (double k = 1; k < MOST_TERMS && any(is_open &= MASK(term > 1e-17 * series)); k++)
        series += term = keep(is_open, term * (x / (shape + k)));
    vd logged = vlog(choose(is_far, f.value, series)), sum = x + shape;
    vd tail = shape * vlog(x) - x - vlgamma(shape) + choose(is_far, -logged, logged);
    vd edge = keep(MASK(shape <= 0) ^ MASK(is_above == 0), splat(-INFINITY));
    return choose(is_inside, choose(is_far ^ MASK(is_above == 0), tail, log_complement(tail)),
                  choose(MASK(sum == sum), edge, sum));
}
