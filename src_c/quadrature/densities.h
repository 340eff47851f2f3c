/* The density of one step of a single noisy state, from each node of a panel.
 *
 * A panel is an interval with the nodes of an 8-point Gauss-Legendre rule. A step is normal; or, if
 * its noise follows the state, a shifted log-normal with the scheme's first three moments; or, if
 * its variance is in proportion to the state, a noncentral chi-square, which is right at 0 too.
 */
#pragma once
#include "simd/maths.h"

enum { NODES = 8, PANEL_VECTORS = NODES / WIDTH, BESSEL_TERMS = 30 };
#define EACH_PART(v) _Pragma("GCC unroll 4") for (int v = 0; v < PANEL_VECTORS; v++)
#define PI 3.14159265358979323846
#define DEEPEST 300.0 /* in log density; the product of two such is still a normal double */

/* One value for each node of a panel. */
typedef union {
    vd v[PANEL_VECTORS];
    double at[NODES];
} nodal;

INLINE double most_of(const nodal *x) {
    vd top = x->v[0];
    EACH_PART(v) top = vmax(top, x->v[v]);
    return largest_lane(top);
}

INLINE double least_of(const nodal *x) {
    vd top = -x->v[0];
    EACH_PART(v) top = vmax(top, -x->v[v]);
    return -largest_lane(top);
}

INLINE double sum_of(const nodal *x) {
    vd total = {0};
    EACH_PART(v) total += x->v[v];
    return sum_lanes(total);
}

INLINE int exceeds(const nodal *x, double limit) {
    vu is_above = {0};
    EACH_PART(v) is_above |= MASK(x->v[v] > limit);
    return any(is_above);
}

/* The sum of the rows, each times a weight. */
INLINE void add_rows(const nodal *rows, const nodal *weights, nodal *to) {
    EACH_PART(v) {
        vd even = to->v[v], odd = {0};
#pragma GCC unroll 4
        for (int i = 0; i < NODES; i += 2)
            even += rows[i].v[v] * weights->at[i], odd += rows[i + 1].v[v] * weights->at[i + 1];
        to->v[v] = even + odd;
    }
}

/* What the steps from all nodes share. The rest is for a chi-square. */
typedef struct {
    int shape;
    double freedom, log_gamma, ratios[BESSEL_TERMS];
} step_law;

static void set_law(step_law *law, int shape, double freedom) {
    if (shape == CS_CHI_SQUARE && (law->shape != shape || law->freedom != freedom)) {
        law->log_gamma = vlgamma(splat(freedom / 2))[0];
        for (int k = 1; k < BESSEL_TERMS; k++) law->ratios[k] = 1 / (k * (freedom / 2 + (k - 1)));
    }
    law->shape = shape, law->freedom = freedom;
}

/* The steps from a panel's nodes. One that is undefined has an `inverse` of 0. */
typedef struct {
    nodal mean, inverse; /* of the scale */
    nodal skew;          /* a log-normal's SD on the log scale */
} nodal_steps;

INLINE vd faint_exp(vd x) { return keep(MASK(x > -DEEPEST - 30), quick_exp(x)); }

/* Of y = x / scale, whose mean is given. Its Bessel function is Debye's expansion, or near 0 the
 * power series; both are good to five digits or more. */
static vd chi_square_density(const step_law *law, vd y, vd mean) {
    double order = law->freedom / 2 - 1;
    vd centre = vmax(mean - law->freedom, splat(0)), product = centre * y;
    vd w = vsqrt(order * order + product), value = {0};
    vu is_near = MASK(w < 12);
    if (any(~is_near)) {
        vd r = 1 / w, t = order * order * r * r;
        vd third = (30375 - t * (369603 - t * (765765 - t * 425425))) / 414720;
        vd terms = (3 - 5 * t) / 24 + r * ((81 - t * (462 - 385 * t)) / 1152 + r * third);
        vd exponent = w - 0.5 * (y + centre) + order * vlog(y / (order + w));
        value = faint_exp(exponent) * (1 + r * terms) * vsqrt(r * (1 / (2 * PI)));
    }
    if (any(is_near)) {
        vd sum = splat(1), quarter = keep(is_near, 0.25 * product);
        for (int k = BESSEL_TERMS - 1; k; k--) sum = 1 + sum * (quarter * law->ratios[k]);
        vd exponent = order * vlog(0.5 * y) - 0.5 * (y + centre) - law->log_gamma;
        value = choose(is_near, faint_exp(exponent) * sum, value);
    }
    return keep(MASK(y > 0), 0.5 * value);
}

INLINE vd step_density(const step_law *law, int shape, vd x, vd mean, vd inverse, vd skew) {
    const double height = 1 / sqrt(2 * PI);
    if (shape == CS_CHI_SQUARE)
        return inverse * chi_square_density(law, x * inverse, mean * inverse);
    vd z = (x - mean) * inverse;
    if (shape == CS_GAUSSIAN) return (height * inverse) * faint_exp(-0.5 * z * z);
    vd growth = 1 + skew * z, logged = log_normal_range(vmax(growth, splat(1e-100)), splat(0));
    z = logged * (1 / skew) + 0.5 * skew;
    return (height * inverse) * faint_exp(-0.5 * z * z - logged);
}

/* The density at x[NODES] of the step from node i. */
INLINE void density_from(const step_law *law, int shape, const nodal_steps *s, int i,
                         const nodal *x, nodal *out) {
    EACH_PART(v)
    out->v[v] = step_density(law, shape, x->v[v], splat(s->mean.at[i]), splat(s->inverse.at[i]),
                             splat(s->skew.at[i]));
}

/* The density at x of the step from each node, times its mass. */
static void densities_at(const step_law *law, const nodal_steps *s, const nodal *mass, double x,
                         nodal *out) {
    EACH_PART(v)
    out->v[v] = mass->v[v] * step_density(law, law->shape, splat(x), s->mean.v[v], s->inverse.v[v],
                                          s->skew.v[v]);
}

/* Where the steps lead when their normal is z. */
INLINE void quantiles_of(const step_law *law, const nodal_steps *s, const nodal *scale, double z,
                         nodal *out) {
    EACH_PART(v) {
        vd mean = s->mean.v[v], skew = s->skew.v[v], size = scale->v[v];
        if (law->shape == CS_CHI_SQUARE) {
            vd root = vmax(vsqrt(mean / size) + z, splat(0));
            out->v[v] = size * root * root;
        } else if (law->shape == CS_GAUSSIAN) {
            out->v[v] = mean + z * size;
        } else {
            out->v[v] = mean + size * (vexp(skew * (z - 0.5 * skew)) - 1) / skew;
        }
    }
}

/* About the SD of a chi-square step that ends near x. */
INLINE double chi_square_sd(const step_law *law, double scale, double x) {
    return sqrt(scale * (4 * x - 2 * fmin(scale * law->freedom, x)));
}
