/* A filter's nodes at every step, kept so that paths can be sampled backwards through them.
 *
 * All the paths go back together. Those at one node share its backward weights. In the order of
 * their states they take the points of a randomly shifted lattice, so each path has the right law,
 * and the set covers it more evenly than independent paths would (array-RQMC).
 */
#pragma once
#include "quadrature/adapt.h"
#include "simd/random.h"

typedef uint64_t path_set; /* one bit for each */
_Static_assert(CS_MOST_PATHS <= 64, "a set of paths must fit in a word");

typedef struct {
    nodal x, mass;
    nodal running; /* the generation's backward weights, summed up to each node */
    nodal_steps steps;
    path_set paths[NODES];  /* those at each node */
    double lowest, highest; /* where its steps reach */
    int64_t first;          /* of its generation, whose panels are in order */
    step_form form;         /* its shape is -1 if the next generation does not depend on it */
} kept_panel;

typedef struct {
    kept_panel *panels;
    int64_t count, room, n_generations; /* a count beyond the room asks for more */
    int64_t *generation;                /* [rows] */
    double *shift;                      /* [rows] */
} history;

/* `law` placed the nodes, and `next` is that of their steps, or NULL. */
static void keep_panel(history *h, const panel *p, const step_law *law, const nodal *mass,
                       const step_law *next, int is_first) {
    h->n_generations += is_first;
    if (h->count++ >= h->room) return;
    kept_panel *to = h->panels + h->count - 1;
    int64_t first = is_first ? h->count - 1 : to[-1].first;
    for (; to > h->panels + first && to[-1].x.at[NODES / 2] > p->left; to--) *to = to[-1];
    nodes_of(p, law, &to->x);
    memset(to->paths, 0, sizeof to->paths);
    to->mass = *mass, to->first = first, to->form.shape = -1;
    if (!next) return;
    to->steps = p->steps, to->form = form_of(next);
    to->lowest = p->lowest[1], to->highest = p->highest[1];
}

typedef struct {
    kept_panel *first, *last;
} panel_range;

/* Leaves out the panels at either end whose steps do not reach x. */
INLINE panel_range reaching(panel_range r, double x) {
    if (r.first->form.shape < 0) return r;
    while (r.first < r.last && r.first->highest < x) r.first++;
    while (r.first < r.last && r.last->lowest > x) r.last--;
    return r;
}

/* Sets `running` given that the next state is x, and returns the total. */
INLINE double weigh_backwards(panel_range r, const step_law *law, double x) {
    static const nodal later[NODES] = {
        {.at = {1, 1, 1, 1, 1, 1, 1, 1}}, {.at = {0, 1, 1, 1, 1, 1, 1, 1}},
        {.at = {0, 0, 1, 1, 1, 1, 1, 1}}, {.at = {0, 0, 0, 1, 1, 1, 1, 1}},
        {.at = {0, 0, 0, 0, 1, 1, 1, 1}}, {.at = {0, 0, 0, 0, 0, 1, 1, 1}},
        {.at = {0, 0, 0, 0, 0, 0, 1, 1}}, {.at = {0, 0, 0, 0, 0, 0, 0, 1}}};
    double total = 0;
    for (kept_panel *p = r.first; p <= r.last; p++) {
        nodal weight = p->mass, sums = {0};
        if (p->form.shape >= 0) densities_at(law, &p->steps, &p->mass, off_bounds(law, x), &weight);
        add_rows(later, &weight, &sums);
        EACH_PART(v) p->running.v[v] = total + sums.v[v];
        total += sums.at[NODES - 1];
    }
    return total;
}

/* Takes the paths that are at x to nodes of the generation before, and sets their states. */
static void move_back(panel_range all, const step_law *law, double x, path_set paths,
                      uint64_t *lattice, double *states) {
    panel_range r = reaching(all, x);
    double total = weigh_backwards(r, law, x);
    if (!(total > 0)) total = weigh_backwards(r = all, law, x);
    for (; paths; paths &= paths - 1) {
        *lattice += 0x9e3779b97f4a7c15u; /* the golden ratio */
        double mark = total * ((double)(int64_t)(*lattice >> 12) * 0x1p-52);
        kept_panel *to = r.first;
        int node = 0, path = __builtin_ctzll(paths);
        for (const kept_panel *p = r.first; p < r.last; p++) to += p->running.at[NODES - 1] <= mark;
        for (int i = 0; i < NODES - 1; i++) node += to->running.at[i] <= mark;
        to->paths[node] |= (path_set)1 << path, states[path] = to->x.at[node];
    }
}

/* Sets the first of the n states on each row of each path. */
static void sample_history(history *h, int64_t n_rows, uint64_t counter, path_view paths, int n) {
    step_law law = {.shape = CS_GAUSSIAN};
    kept_panel end = {.paths = {~(path_set)0 >> (64 - paths.count)}};
    panel_range after = {&end, &end};
    double states[CS_MOST_PATHS];
    int64_t row = n_rows - 1, last = h->count - 1;
    for (int64_t generation = h->n_generations - 1; generation >= 0; generation--) {
        panel_range own = {h->panels + h->panels[last].first, h->panels + last};
        uint64_t lattice = split_mix(&counter);
        if (own.first->form.shape >= 0) set_law(&law, own.first->form);
        for (const kept_panel *p = after.first; p <= after.last; p++)
            for (int i = 0; i < NODES; i++)
                if (p->paths[i]) move_back(own, &law, p->x.at[i], p->paths[i], &lattice, states);
        for (; row >= 0 && h->generation[row] == generation; row--)
            for (int p = 0; p < paths.count; p++)
                paths.at[p * paths.stride + row * n] = states[p] + h->shift[row];
        after = own, last = own.first->first - 1;
    }
}
