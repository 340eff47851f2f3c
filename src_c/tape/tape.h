/* The interpreter. Each instruction is a loop over a block's lanes, so dispatch is paid once for
 * all of them. NaN passes through comparisons and conditions, so an undefined value is never
 * mistaken for false. */
#pragma once
#include "simd/tails.h"

#define OPCODE(name) OP_##name,
enum { CS_OPERATIONS(OPCODE) };

INLINE vd unless_undefined(vd x, vd y, vd result) {
    return choose(MASK(x == x) & MASK(y == y), result, splat(NAN));
}

INLINE vd truth(vd x, vd y, vu holds) { return unless_undefined(x, y, keep(holds, splat(1))); }

/* In two passes, since the processor overlaps short chains of operations better than long ones. */
static void map_power(const lanes *a, const lanes *b, lanes *out, vector_set vectors) {
    vu unusual = {0};
    EACH_OF (vectors, v) out->v[v] = b->v[v] * vlog(a->v[v]);
    EACH_OF (vectors, v) {
        unusual |= ~MASK(a->v[v] > 0) | ~MASK(out->v[v] == out->v[v]);
        out->v[v] = vexp(out->v[v]);
    }
    EACH_OF (any(unusual) ? vectors : 0, v)
        for (size_t i = v * WIDTH; i < (v + 1) * WIDTH; i++)
            if (!(a->lane[i] > 0) || isnan(out->lane[i]))
                out->lane[i] = pow(a->lane[i], b->lane[i]);
}

/* Neighbouring lanes often share an argument, such as the time, and then share the call. */
static void map_scalar(double (*function)(double), const lanes *a, lanes *out, vector_set vectors) {
    double x = NAN, y = NAN;
    EACH_OF (vectors, v) {
        out->v[v] = splat(y);
        if (!any(MASK(a->v[v] != x))) continue;
        for (size_t i = v * WIDTH; i < (v + 1) * WIDTH; i++)
            out->lane[i] = a->lane[i] == x ? y : (y = function(x = a->lane[i]));
    }
}

/* Like EACH_OF, but over a whole block the count is known, which unrolls the short loops. */
#define EACH_IN_CODE(v)                                                                  \
    for (vector_set rest = vectors, v = is_whole ? 0 : __builtin_ctzll(rest | SIGN_BIT); \
         is_whole ? v < VECTORS : rest != 0;                                             \
         rest &= rest - 1, v = is_whole ? v + 1 : (vector_set)__builtin_ctzll(rest | SIGN_BIT))
#define VECTOR_CASE(name, formula)                    \
    case OP_##name:                                   \
        EACH_IN_CODE (v) {                            \
            vd x = a->v[v], y = b->v[v], z = c->v[v]; \
            (void)y, (void)z;                         \
            out->v[v] = formula;                      \
        }                                             \
        break;
#define SCALAR_CASE(name)                  \
    case OP_##name:                        \
        map_scalar(name, a, out, vectors); \
        break;

INLINE void run_code(const cs_instruction *code, int n_code, lanes *registers, vector_set vectors,
                     int is_whole) {
    for (const cs_instruction *at = code; at < code + n_code; at++) {
        const lanes *a = registers + at->a, *b = registers + at->b, *c = registers + at->c;
        lanes *out = registers + at->out;
        switch (at->op) {
            VECTOR_CASE(add, x + y)
            VECTOR_CASE(sub, x - y)
            VECTOR_CASE(mul, x * y)
            VECTOR_CASE(mul_add, x * y + z)
            VECTOR_CASE(mul_sub, x * y - z)
            VECTOR_CASE(sub_mul, z - x * y)
            VECTOR_CASE(div, x / y)
            VECTOR_CASE(neg, -x)
            VECTOR_CASE(sqrt, vsqrt(x))
            VECTOR_CASE(abs, vabs(x))
            VECTOR_CASE(min, unless_undefined(x, y, vmin(x, y)))
            VECTOR_CASE(max, unless_undefined(x, y, vmax(x, y)))
            VECTOR_CASE(lt, truth(x, y, MASK(x < y)))
            VECTOR_CASE(le, truth(x, y, MASK(x <= y)))
            VECTOR_CASE(eq, truth(x, y, MASK(x == y)))
            VECTOR_CASE(where, unless_undefined(x, x, choose(MASK(x != 0), y, z)))
            VECTOR_CASE(finite_or_zero, keep(MASK(vabs(x) < 1e30), x))
            VECTOR_CASE(exp, vexp(x))
            VECTOR_CASE(expm1, vexpm1(x))
            VECTOR_CASE(log, vlog(x))
            VECTOR_CASE(lgamma, vlgamma(x))
            VECTOR_CASE(log_ndtr, log_ndtr(x))
            VECTOR_CASE(log_beta_below, log_beta_below(x, y, z))
            VECTOR_CASE(log_gamma_tail, log_gamma_tail(x, y, z))
            SCALAR_CASE(log1p)
            SCALAR_CASE(sin)
            SCALAR_CASE(cos)
            SCALAR_CASE(tan)
            SCALAR_CASE(asin)
            SCALAR_CASE(acos)
            SCALAR_CASE(atan)
            SCALAR_CASE(sinh)
            SCALAR_CASE(cosh)
            SCALAR_CASE(tanh)
            SCALAR_CASE(erf)
            SCALAR_CASE(floor)
            case OP_pow:
                map_power(a, b, out, vectors);
        }
    }
}

static void interpret(const cs_instruction *code, int n_code, lanes *registers,
                      vector_set vectors) {
    if (vectors == FIRST_VECTORS(VECTORS))
        run_code(code, n_code, registers, vectors, 1);
    else
        run_code(code, n_code, registers, vectors, 0);
}

/* One operation on whole arrays. */
static void apply(int32_t op, int64_t n, const double *a, const double *b, const double *c,
                  double *out) {
    lanes registers[4] = {0};
    for (int64_t i = 0; i < n; i += LANES) {
        int64_t count = smaller(LANES, n - i);
        size_t bytes = sizeof(double) * (size_t)count;
        memcpy(registers[0].lane, a + i, bytes);
        memcpy(registers[1].lane, b + i, bytes);
        memcpy(registers[2].lane, c + i, bytes);
        interpret(&(cs_instruction){op, 3, 0, 1, 2}, 1, registers,
                  FIRST_VECTORS(pieces(count, WIDTH)));
        memcpy(out + i, registers[3].lane, bytes);
    }
}
