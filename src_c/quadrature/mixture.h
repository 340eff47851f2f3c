/* The law of the noisy state given the effects and the data so far.
 *
 * It is a point, or a mixture of steps from the nodes of some panels, times the densities of the
 * measurements since those steps. So it is known at any x, and is put on new nodes only when the
 * next step is known too.
 */
#pragma once
#include "quadrature/mesh.h"
#include "quadrature/node_tape.h"

enum { MOST_PAIRS = 10000 };  /* of panels in a step; more mean that its SD varies wildly */
#define NEGLIGIBLE_NOISE 1e-8 /* against the state; doubles cannot hold a mesh much finer */

typedef struct {
    nodal mass;
    panel *panel;
    int reach; /* 1 if it has much mass */
} component;

/* A measurement's density, or one of its tails. */
typedef struct {
    int section, result;
    double shift; /* the doses before it */
    double *inputs;
} factor;

typedef enum { RUNNING, FINISHED, MUST_RERUN } progress;

typedef struct {
    progress progress;
    double loglik;
    double depth, cut;     /* masses below cut = exp(-depth) are dropped */
    double point;          /* if there are no components */
    double shift;          /* the doses since; the state is x + shift */
    component *components; /* their masses add up to 1 */
    int n_components, n_factors;
    int is_narrow;          /* whether the components may be no wider than one step */
    step_law law, next_law; /* of the components' steps, and of those from new nodes */
    factor *factors;
    double *last_step, *next_step; /* their inputs, and then the shift */
    mesh meshes[2], *mesh;         /* that of the components is never the one to be started anew */
    int can_reuse;                 /* the mesh, if the next step is like the last */
    double phase;                  /* where a new mesh lies, from 0 to 1 */
    double work;                   /* in nanoseconds, approximately */
} mixture;

/* What the filters of a block share. */
typedef struct {
    node_tape tape;
    nodal legendre[NODES]; /* rows that take values to the coefficients of their series */
    int n_step_inputs;     /* with the shift */
    double width;          /* of a new panel, in SDs */
} quadrature_rule;

enum { LINEAR_INPUTS = 3 }; /* a linear step's slope, offset and SD */

static void open_quadrature_rule(quadrature_rule *r, const block *b) {
    const cs_program *p = b->program;
    open_node_tape(&r->tape, b);
    r->n_step_inputs =
        1 + (p->motion == CS_STEPPED ? p->sections[CS_STEP_INPUTS].n_results : LINEAR_INPUTS);
    r->width = b->events->mesh.width;
    for (int i = 0; i < NODES; i++) {
        double x = 2 * ABSCISSAE.at[i] - 1, before = 0, value = 1;
        for (int k = 0; k < NODES; k++) {
            r->legendre[i].at[k] = (2 * k + 1) * WEIGHTS.at[i] * value;
            double next = ((2 * k + 1) * x * value - k * before) / (k + 1);
            before = value, value = next;
        }
    }
}

/* The sizes of a function's Legendre coefficients on a panel. */
INLINE void series_of(const quadrature_rule *r, const nodal *values, nodal *sizes) {
    *sizes = (nodal){0};
    add_rows(r->legendre, values, sizes);
    EACH_PART(v) sizes->v[v] = vabs(sizes->v[v]);
}

INLINE void give_up_filter(mixture *f) { f->loglik = -INFINITY, f->progress = FINISHED; }

INLINE mesh *other_mesh(mixture *f) { return f->meshes + (f->mesh == f->meshes); }

static void become_point(mixture *f, double x) {
    f->point = x, f->n_components = f->can_reuse = 0, f->is_narrow = 1;
    if (!isfinite(x)) give_up_filter(f);
}

/* Sets all that a panel keeps of its steps, from their means, skews and these scales. */
static void describe_steps(const quadrature_rule *r, const mixture *f, const step_law *law,
                           panel *p, nodal scale) {
    nodal_steps *s = &p->steps;
    nodal sd, series, reached, is_defined;
    EACH_PART(v) {
        vu is_sound = is_finite(s->mean.v[v] + s->skew.v[v]) & MASK(scale.v[v] < INFINITY);
        if (law->shape == CS_CHI_SQUARE)
            s->mean.v[v] = vmin(vmax(s->mean.v[v], splat(0)), splat(law->top));
        scale.v[v] = vmax(scale.v[v], NEGLIGIBLE_NOISE * vabs(s->mean.v[v]) + 1e-100);
        is_defined.v[v] = keep(is_sound, splat(1));
    }
    int sound = 0, is_whole = least_of(&is_defined) > 0;
    while (sound < NODES - 1 && !is_defined.at[sound]) sound++;
    for (int i = 0; !is_whole && i < NODES; i++)
        if (!is_defined.at[i]) {
            int has = is_defined.at[sound] > 0;
            s->mean.at[i] = has ? s->mean.at[sound] : 0, scale.at[i] = has ? scale.at[sound] : 1;
            s->skew.at[i] = 0.1;
        }
    EACH_PART(v) {
        vd size = scale.v[v];
        s->inverse.v[v] = is_defined.v[v] / size;
        sd.v[v] = size;
        if (law->shape == CS_CHI_SQUARE) {
            vd mean = from_bound(law, s->mean.v[v], s->skew.v[v]);
            vd freedom = choose(MASK(s->skew.v[v] < 0), splat(law->bounds[1].freedom),
                                splat(law->bounds[0].freedom));
            sd.v[v] = vsqrt(size * vmax(4 * mean - 2 * freedom * size, 4 * size));
        }
        if (law->shape == CS_LOG_NORMAL) sd.v[v] /= 1 + vabs(s->skew.v[v]);
    }
    for (int reach = 0; reach < 2; reach++) {
        double z = sqrt((reach + 1) * f->depth);
        quantiles_of(law, s, &scale, -z, &reached), p->lowest[reach] = least_of(&reached);
        quantiles_of(law, s, &scale, z, &reached), p->highest[reach] = most_of(&reached);
        if (!is_defined.at[sound]) p->lowest[reach] = INFINITY, p->highest[reach] = -INFINITY;
    }
    double least = least_of(&sd), inverse = 1 / least;
    p->narrowest = law->shape == CS_CHI_SQUARE ? least_of(&scale) : least;
    series_of(r, &s->mean, &series);
    p->stretch = 2 * (series.at[1] + 3 * series.at[2] + 6 * series.at[3]) * inverse;
    p->stretch = fmax(p->stretch, r->width * 0.7 * (most_of(&sd) * inverse - 1));
    p->roughness = is_whole ? (series.at[6] + series.at[7]) * inverse : is_defined.at[sound];
    p->has_steps = 1, p->n_served = 0;
}

/* Finds the next step from the nodes of up to PANELS_AT_ONCE panels, and sets its law. */
static void find_steps(quadrature_rule *r, mixture *f, panel **panels, int n, step_law *law) {
    node_tape *t = &r->tape;
    const double *inputs = f->next_step;
    int is_stepped = t->program->motion == CS_STEPPED, shape = t->program->step_shape;
    for (int k = 0; k < n; k++) {
        nodes_of(panels[k], &f->law, t->state + k);
        EACH_PART(v) t->state[k].v[v] += f->shift;
    }
    int n_code = t->program->sections[CS_STEP_AT_NODES].n_code;
    if (is_stepped) run_at_nodes(t, CS_STEP_INPUTS, n_code, inputs, n);
    const nodal *third = shape == CS_GAUSSIAN ? NULL : result_at_nodes(t, CS_STEP_INPUTS, 2);
    step_form form = {.shape = shape};
    if (shape == CS_CHI_SQUARE) {
        for (int side = 0; side < 2; side++)
            form.freedom[side] = result_at_nodes(t, CS_STEP_INPUTS, 3 + side)->at[0];
        form.top = result_at_nodes(t, CS_STEP_INPUTS, 5)->at[0];
    }
    set_law(law, form);
    for (int k = 0; k < n; k++) {
        nodal_steps *s = &panels[k]->steps;
        nodal scale;
        EACH_PART(v) {
            s->mean.v[v] = is_stepped ? result_at_nodes(t, CS_STEP_INPUTS, 0)[k].v[v]
                                      : inputs[0] * t->state[k].v[v] + inputs[1];
            scale.v[v] =
                is_stepped ? result_at_nodes(t, CS_STEP_INPUTS, 1)[k].v[v] : splat(inputs[2]);
            s->skew.v[v] = third ? third[k].v[v] : splat(0);
        }
        describe_steps(r, f, law, panels[k], scale);
    }
    f->work += n * (60 + 1.5 * n_code);
}

/* Steps whose noise is too slight for the mesh get the least that it can resolve. */
static void widen_steps(const quadrature_rule *r, const mixture *f, const step_law *law, panel *p,
                        double crowding) {
    nodal scale;
    double least = (most_of(&p->steps.mean) - least_of(&p->steps.mean)) * crowding / r->width;
    double stretch = p->stretch;
    EACH_PART(v) {
        vd floor = splat(least);
        if (law->shape == CS_CHI_SQUARE)
            floor *= least / (2 * from_bound(law, p->steps.mean.v[v], p->steps.skew.v[v]) + least);
        scale.v[v] = vmax(1 / p->steps.inverse.v[v], floor);
    }
    describe_steps(r, f, law, p, scale);
    p->stretch = stretch;
}

INLINE void add_steps(mixture *f, int shape, const component *c, const nodal *x, nodal *density) {
    nodal row;
    for (int i = 0; i < NODES; i++) {
        if (!(c->mass.at[i] > 0)) continue;
        density_from(&f->law, shape, &c->panel->steps, i, x, &row);
        EACH_PART(v) density->v[v] += c->mass.at[i] * row.v[v];
    }
}

/* Adds what one component gives at a panel's nodes. `m` keeps the densities, unless it is NULL. */
static void add_new_density(mixture *f, mesh *m, const component *c, panel *to, nodal *density) {
    static const double costs[] = {[CS_GAUSSIAN] = 35, [CS_LOG_NORMAL] = 90, [CS_CHI_SQUARE] = 250};
    int shape = f->law.shape;
    nodal x;
    nodes_of(to, &f->law, &x);
    f->work += costs[shape];
    if (m && m->n_matrices < MOST_MATRICES && is_numbered(m, c->panel) && is_numbered(m, to)) {
        nodal *rows = m->matrices[m->n_matrices++];
        m->matrix_of[c->panel->number][to->number] = (int16_t)m->n_matrices;
        /* A new matrix between two leaves may complete a band. */
        m->has_bands &= c->panel->is_split || !c->panel->is_reached || !to->is_reached;
        for (int i = 0; i < NODES; i++)
            density_from(&f->law, shape, &c->panel->steps, i, &x, rows + i);
        add_rows(rows, &c->mass, density);
    } else if (shape == CS_GAUSSIAN) {
        add_steps(f, CS_GAUSSIAN, c, &x, density);
    } else if (shape == CS_LOG_NORMAL) {
        add_steps(f, CS_LOG_NORMAL, c, &x, density);
    } else {
        add_steps(f, CS_CHI_SQUARE, c, &x, density);
    }
}

/* Sets the mixture's density[n] on panels that are in order. They belong to `m`. */
static void find_densities(mixture *f, mesh *m, panel *const *panels, int n, nodal *density) {
    mesh *kept = m == f->mesh ? m : NULL;
    int first = 0, n_pairs = 0;
    for (int k = 0; k < n; k++) density[k] = (nodal){0};
    for (const component *c = f->components;
         c < f->components + f->n_components && n_pairs <= MOST_PAIRS; c++) {
        const panel *from = c->panel;
        double lowest = from->lowest[c->reach], highest = from->highest[c->reach];
        const nodal mass = c->mass;
        while (first && panels[first - 1]->left + panels[first - 1]->width > lowest) first--;
        while (first < n && panels[first]->left + panels[first]->width <= lowest) first++;
        for (int k = first; k < n && panels[k]->left < highest; k++, n_pairs++) {
            int to = panels[k]->number;
            int matrix = kept && (from->number | to) >= 0 ? kept->matrix_of[from->number][to] : 0;
            if (matrix)
                add_rows(kept->matrices[matrix - 1], &mass, density + k);
            else
                add_new_density(f, kept, c, panels[k], density + k);
        }
    }
    f->work += 4 * n_pairs + 10 * n, m->is_full |= n_pairs > MOST_PAIRS;
}

/* Sets the log of the measurements' densities on up to PANELS_AT_ONCE panels. */
static void find_factors(quadrature_rule *r, mixture *f, panel *const *panels, int n, nodal *sums) {
    node_tape *t = &r->tape;
    for (int k = 0; k < n; k++) sums[k] = (nodal){0};
    for (const factor *y = f->factors; y < f->factors + f->n_factors; y++) {
        for (int k = 0; k < n; k++) {
            nodes_of(panels[k], &f->law, t->state + k);
            EACH_PART(v) t->state[k].v[v] += y->shift;
        }
        int n_code = code_for(t, y->section, y->result);
        run_at_nodes(t, y->section, n_code, y->inputs, n);
        const nodal *found = result_at_nodes(t, y->section, y->result);
        for (int k = 0; k < n; k++) EACH_PART(v) {
                vd sum = sums[k].v[v] + found[k].v[v];
                sums[k].v[v] = choose(MASK(sum < INFINITY), sum, splat(-INFINITY));
            }
        f->work += n * (50 + 1.5 * n_code);
    }
}
