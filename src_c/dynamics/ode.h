/* Solves a nonlinear ODE over one leg, with each lane choosing its own steps.
 *
 * The linearly implicit midpoint rule is run with more and more pieces and extrapolated to
 * infinitely many (Bader and Deuflhard). A step that is stiff on no lane leaves the slopes out,
 * which makes that Gragg's explicit rule. The tolerance is tight because the likelihood is
 * differenced.
 *
 * The last few states may be linear in themselves and free of the others, as a dose in the gut is.
 * They are set from their closed forms, so however fast they are, they make nothing stiff.
 */
#pragma once
#include "tape/block.h"

enum { ODE_STAGES = 5, ODE_FEWEST_STAGES = 3, ODE_MOST_STEPS = 20000 };
static const int MILD_PIECES[ODE_STAGES] = {2, 4, 6, 8, 10};
static const int STIFF_PIECES[ODE_STAGES] = {2, 6, 10, 14, 22};
#define STIFF_BEYOND 2.5 /* a state's own rate times the step */

typedef struct {
    row length, next, left, clock, error; /* this step; the next to try; the rest of the leg */
    row span;
    int is_stiff;
    row regime, has_jumped;     /* at the step's start; 1 if it has differed since */
    row *origin, *drift, *peak; /* [n]; `peak` is a state's largest size so far */
    /* For a state with a closed form, `drift` is what it would be at 0. */
    row *rates;                      /* [n]: each state's slope in itself */
    row *slopes, *factors;           /* [n][n], for the states without a closed form */
    row *increment, *moved, *solved; /* [n] */
    row *table;                      /* [stages][n]: the last row of the extrapolation */
} solver;

static solver *open_solver(const block *b) {
    int n = b->program->n_states;
    solver *o = SCRATCH(b->worker, solver, 1);
    o->origin = SCRATCH(b->worker, row, n * (7 + 2 * n + ODE_STAGES));
    o->drift = o->origin + n, o->peak = o->drift + n, o->rates = o->peak + n;
    o->slopes = o->rates + n;
    o->factors = o->slopes + n * n, o->increment = o->factors + n * n;
    o->moved = o->increment + n, o->solved = o->moved + n, o->table = o->solved + n;
    return o;
}

static void start_solver(solver *o, const block *b) {
    fill(o->next.lane, LANES, INFINITY);
    memset(o->peak, 0, sizeof(row) * (size_t)b->program->n_states);
}

static int can_jump(const block *b) {
    return b->program->sections[CS_DYNAMICS].n_results > b->program->n_states;
}

/* L and U of I - h J, with U's diagonal inverted. A poor pivot only costs a rejected step. */
INLINE void factor_step(int n, const row *slopes, vd h, row *lu, int v) {
    for (int i = 0; i < n; i++) {
        for (int j = 0; j < n; j++) {
            vd rest = (double)(i == j) - h * slopes[i * n + j].v[v];
            for (int k = 0; k < smaller(i, j); k++) rest -= lu[i * n + k].v[v] * lu[k * n + j].v[v];
            lu[i * n + j].v[v] = j < i ? rest * lu[j * n + j].v[v] : j == i ? 1 / rest : rest;
        }
    }
}

INLINE void solve_factored(int n, const row *lu, row *x, int v) {
    for (int i = 1; i < n; i++)
        for (int k = 0; k < i; k++) x[i].v[v] -= lu[i * n + k].v[v] * x[k].v[v];
    for (int i = n - 1; i >= 0; i--) {
        for (int k = i + 1; k < n; k++) x[i].v[v] -= lu[i * n + k].v[v] * x[k].v[v];
        x[i].v[v] *= lu[i * n + i].v[v];
    }
}

/* Moves the states from the `n`th on by `h` from their origins. Each further `h` multiplies such a
 * state by its `increment`, and adds its `moved`. */
INLINE void follow_closed_forms(solver *o, block *b, int n, int v, vd h) {
    for (int i = n; i < b->program->n_states; i++) {
        vd rate = o->rates[i].v[v], growth, factor = exp_and_expm1(rate * h, &growth);
        vd gain = o->drift[i].v[v];
        if (any(MASK(gain != 0))) gain *= choose(MASK(rate == 0), h, growth / rate);
        o->increment[i].v[v] = factor, o->moved[i].v[v] = gain;
        b->states[i].v[v] = o->origin[i].v[v] * factor + gain;
    }
}

/* Sets `moved` to the change in the states over `length`, taken in `count` pieces. */
INLINE void midpoint_rule(solver *o, block *b, int n, int count, int is_stiff) {
    int jumps = can_jump(b), all = b->program->n_states, n_vectors = b->n_vectors;
    double share = 1. / count;
    for (int v = 0; v < n_vectors; v++) {
        vd h = o->length.v[v] * share;
        if (is_stiff) factor_step(n, o->slopes, h, o->factors, v);
        for (int i = 0; i < n; i++) o->increment[i].v[v] = h * o->drift[i].v[v];
        if (is_stiff) solve_factored(n, o->factors, o->increment, v);
        for (int i = 0; i < n; i++)
            b->states[i].v[v] = o->origin[i].v[v] + (o->moved[i].v[v] = o->increment[i].v[v]);
        follow_closed_forms(o, b, n, v, h);
        b->clock->v[v] = o->clock.v[v] + h;
    }
    for (int piece = 1; piece <= count; piece++) {
        const int32_t *drift = run_section(b, CS_DYNAMICS);
        row *registers = b->registers, *states = b->states, *clock = b->clock;
        row *origin = o->origin, *increment = o->increment, *moved = o->moved, local[2];
        row *solved = n <= 2 ? local : o->solved;
        for (int v = 0; jumps && v < n_vectors; v++)
            o->has_jumped.v[v] = choose(MASK(registers[drift[all]].v[v] != o->regime.v[v]),
                                        splat(1), o->has_jumped.v[v]);
        for (int v = 0; v < n_vectors; v++) {
            vd h = o->length.v[v] * share;
            for (int i = 0; i < n; i++)
                solved[i].v[v] = h * registers[drift[i]].v[v] - increment[i].v[v];
            if (is_stiff) solve_factored(n, o->factors, solved, v);
            for (int i = 0; i < n; i++) {
                vd step = solved[i].v[v];
                if (piece < count) step = increment[i].v[v] += 2 * step;
                states[i].v[v] = origin[i].v[v] + (moved[i].v[v] += step);
            }
            clock->v[v] += h;
        }
        for (int i = n; i < all; i++)
            for (int v = 0; v < n_vectors; v++)
                states[i].v[v] = states[i].v[v] * increment[i].v[v] + moved[i].v[v];
    }
}

/* Adds a stage to the table, and keeps its last corrections in `solved`. */
INLINE void extrapolate(solver *o, const block *b, int n, int stage) {
    const int *pieces = o->is_stiff ? STIFF_PIECES : MILD_PIECES;
    double weights[ODE_STAGES];
    for (int k = 0; k < stage; k++) {
        double ratio = (double)pieces[stage] / pieces[stage - k - 1];
        weights[k] = 1 / (ratio * ratio - 1);
    }
    for (int i = 0; i < n; i++)
        for (int v = 0; v < b->n_vectors; v++) {
            vd value = o->moved[i].v[v], change = {0};
            for (int k = 0; k < stage; k++) {
                change = (value - o->table[k * n + i].v[v]) * weights[k];
                o->table[k * n + i].v[v] = value;
                value += change;
            }
            o->table[stage * n + i].v[v] = value, o->solved[i].v[v] = change;
        }
}

/* Sets each lane's error, and returns whether all are within tolerance. */
INLINE int is_accurate(solver *o, const block *b, int n, int stage) {
    vu fails = {0};
    for (int v = 0; v < b->n_vectors; v++) {
        vd error = {0}, largest = splat(1e-280);
        /* A state that grows from 0 like a power of time is no more accurate on a shorter step, so
         * it is also held against where its pace would take it. */
        vd pace = 1e-7 * o->left.v[v] / o->length.v[v];
        for (int i = 0; i < b->program->n_states; i++)
            largest = vmax(largest, o->peak[i].v[v] + (i < n ? vabs(o->moved[i].v[v]) : splat(0)));
        for (int i = 0; i < n; i++) {
            vd value = o->table[stage * n + i].v[v], origin = o->origin[i].v[v];
            vd size = vmax(vabs(origin + value), vabs(origin));
            size += 1e-5 * o->peak[i].v[v] + 1e-14 * largest + pace * vabs(value);
            /* A state that decays of itself may grow back, or be measured by its log. */
            vd own = o->rates[i].v[v] * origin, drift = o->drift[i].v[v];
            vd small = vabs(origin + value) + 0.01 * vabs(origin) + 1e-40 * o->peak[i].v[v];
            size = choose(MASK(vabs(drift - own) < 0.5 * vabs(drift)), small, size);
            error += vabs(o->solved[i].v[v]) / size;
        }
        /* Across a jump the stages can agree by chance, so only the shortest of steps will do. */
        vu has_jumped = MASK(o->has_jumped.v[v] > 0) & is_finite(error);
        if (any(has_jumped))
            error =
                choose(has_jumped, o->length.v[v] / o->span.v[v] * (b->events->tolerance / 1e-12), error);
        o->error.v[v] = keep(MASK(o->length.v[v] > 0), error * (1 / b->events->tolerance));
        fails |= ~MASK(o->error.v[v] <= 1);
    }
    return !any(fails);
}

/* Reads the drift and its slopes where the step begins, and sets its length. */
static void plan_ode_step(solver *o, block *b, int n) {
    const int32_t *drift = run_section(b, CS_DYNAMICS), *slopes = run_section(b, CS_SLOPES);
    int all = b->program->n_states;
    vu is_stiff = {0};
    for (int v = 0; v < b->n_vectors; v++) {
        vd left = o->left.v[v], h = o->next.v[v], fastest = {0};
        for (int i = 0; i < n * n; i++) {
            vd slope = b->registers[slopes[i / n * all + i % n]].v[v];
            o->slopes[i].v[v] = keep(is_finite(slope), slope);
        }
        for (int i = 0; i < all; i++) {
            o->drift[i].v[v] = b->registers[drift[i]].v[v];
            o->origin[i].v[v] = b->states[i].v[v];
            o->peak[i].v[v] = vmax(vabs(b->states[i].v[v]), o->peak[i].v[v]);
            o->rates[i].v[v] =
                i < n ? o->slopes[i * n + i].v[v] : b->registers[slopes[i * all + i]].v[v];
            vd rate = o->rates[i].v[v];
            if (i < n) fastest = vmax(fastest, -rate);
            vd pace = o->drift[i].v[v], supply = pace - rate * b->states[i].v[v];
            if (i >= n) o->drift[i].v[v] = keep(~MASK(vabs(supply) < 1e-15 * vabs(pace)), supply);
            /* An implicit step would damp fast growth, and look accurate. */
            vd growth = keep(MASK(pace != 0), rate);
            h = choose(MASK(growth * h > 2), vmax(2 / growth, 1e-3 * h), h);
        }
        o->length.v[v] = choose(MASK(left < 1.1 * h), left, h);
        is_stiff |= MASK(fastest * o->length.v[v] > STIFF_BEYOND);
        o->clock.v[v] = b->clock->v[v];
        o->has_jumped.v[v] = splat(0);
        if (can_jump(b)) o->regime.v[v] = b->registers[drift[all]].v[v];
    }
    o->is_stiff = any(is_stiff);
}

/* Takes the step on the lanes where it was accurate. Returns whether any have further to go. */
static int close_ode_step(solver *o, block *b, int n, int stage, int is_last) {
    vu goes_on = {0};
    for (int v = 0; v < b->n_vectors; v++) {
        vd h = o->length.v[v], error = o->error.v[v];
        vu accepted = MASK(error <= 1) & MASK(h > 0);
        vd factor = 0.85 * vexp(vlog(error) * (-1. / (2 * stage + 1)));
        factor = choose(MASK(error == error), vmin(vmax(factor, splat(0.1)), splat(4)), splat(0.1));
        if (stage < ODE_STAGES - 2) factor *= 1.7;
        vu was_cut = (accepted & MASK(h == o->left.v[v])) | MASK(h == 0);
        o->next.v[v] = choose(was_cut, vmax(h * factor, o->next.v[v]), h * factor);
        o->left.v[v] -= keep(accepted, h);
        vu is_lost = MASK(o->left.v[v] > 0) & ~MASK(o->next.v[v] > 1e-15 * o->span.v[v]);
        if (is_last) is_lost = MASK(o->left.v[v] > 0);
        for (int i = 0; i < n; i++) {
            vd x = o->origin[i].v[v] + keep(accepted, o->table[stage * n + i].v[v]);
            b->states[i].v[v] = choose(is_lost, splat(NAN), x);
        }
        follow_closed_forms(o, b, n, v, keep(accepted, h));
        o->left.v[v] = keep(~is_lost, o->left.v[v]);
        b->clock->v[v] = o->clock.v[v] + keep(accepted, h);
        goes_on |= MASK(o->left.v[v] > 0);
    }
    return any(goes_on);
}

INLINE int try_stages(solver *o, block *b, int n) {
    for (int stage = 0;; stage++) {
        if (o->is_stiff)
            midpoint_rule(o, b, n, STIFF_PIECES[stage], 1);
        else
            midpoint_rule(o, b, n, MILD_PIECES[stage], 0);
        extrapolate(o, b, n, stage);
        if (stage < ODE_FEWEST_STAGES - 1) continue;
        if (is_accurate(o, b, n, stage) || stage == ODE_STAGES - 1) return stage;
    }
}

/* Moves the states by `span`, from the block's clock. A lane that cannot get there gets NaN. */
static void solve_leg(solver *o, block *b, const row *span) {
    int n = b->program->n_states - b->program->n_closed;
    for (int v = 0; v < b->n_vectors; v++) {
        o->left.v[v] = o->span.v[v] = span->v[v];
        for (int i = 0; i < n; i++) o->left.v[v] = keep(is_finite(b->states[i].v[v]), o->left.v[v]);
        /* A first step of no round length cannot fall in time with a periodic input. */
        vu is_first = MASK(o->next.v[v] == INFINITY) & MASK(span->v[v] > 0);
        o->next.v[v] = choose(is_first, 0.618 * span->v[v], o->next.v[v]);
    }
    for (int step = 1, goes_on = 1; goes_on; step++) {
        plan_ode_step(o, b, n);
        int stage = n == 1   ? try_stages(o, b, 1)
                    : n == 2 ? try_stages(o, b, 2)
                             : try_stages(o, b, n);
        goes_on = close_ode_step(o, b, n, stage, step == ODE_MOST_STEPS);
        if (step % 16 == 0) cs_checkpoint(b->worker);
    }
}
