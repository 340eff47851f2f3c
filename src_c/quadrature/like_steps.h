/* Takes like steps on a mesh that they no longer change, as products with a banded matrix. */
#pragma once
#include "quadrature/adapt.h"

/* Lists the densities from a leaf to those that it reaches, if they are all known. */
static void find_band(mesh *m, const panel *from, int reach, band *b) {
    b->count = b->first = 0;
    if (from->n_served <= reach || from->number < 0) return;
    for (int k = 0; k < m->n_leaves && m->leaves[k]->left < from->highest[reach]; k++) {
        const panel *to = m->leaves[k];
        if (to->left + to->width <= from->lowest[reach]) {
            b->first++;
            continue;
        }
        int matrix = to->number < 0 ? 0 : m->matrix_of[from->number][to->number];
        if (!matrix || b->count == WIDEST_BAND) {
            b->count = 0;
            return;
        }
        b->matrices[b->count++] = (int16_t)(matrix - 1);
    }
}

static void find_bands(const quadrature_rule *r, const mixture *f, mesh *m) {
    for (int k = 0; k < m->n_leaves; k++) {
        const panel *p = m->leaves[k];
        banded_leaf *leaf = m->banded + k;
        leaf->is_smooth = p->has_steps && !is_coarse(r, p) && p->roughness <= SMOOTH;
        weights_of(p, &f->law, &leaf->weights);
        for (int reach = 0; reach < 2; reach++) find_band(m, p, reach, leaf->bands + reach);
    }
    m->has_bands = 1;
}

/* Sets to[leaves] from masses[leaves]. Returns 0 if the mesh may not do for that. */
INLINE int step_leaves(const mixture *f, const nodal *masses, nodal *restrict to) {
    const mesh *m = f->mesh;
    double least = f->cut / 8, much = much_mass(f);
    for (int k = 0; k < m->n_leaves; k++) to[k] = (nodal){0};
    for (int k = 0; k < m->n_leaves; k++) {
        if (!exceeds(masses + k, least)) continue;
        const band *b = m->banded[k].bands + exceeds(masses + k, much);
        if (!b->count) return 0;
        for (int i = 0; i < b->count; i++)
            add_rows(m->matrices[b->matrices[i]], masses + k, to + b->first + i);
    }
    for (int k = 0; k < m->n_leaves; k++) {
        EACH_PART(v) to[k].v[v] *= m->banded[k].weights.v[v];
        if (!m->banded[k].is_smooth && exceeds(to + k, least)) return 0;
    }
    return 1;
}

/* Takes up to `count` more of the last step, which met no measurement. Returns how many it took. */
static int take_banded_steps(adapter *a, mixture *f, int count) {
    mesh *m = f->mesh;
    nodal *masses = a->values, *next = masses + MOST_BANDED;
    const component *c = f->components, *end = c + f->n_components;
    if (m->has_changed || m->n_leaves > MOST_BANDED) return 0;
    for (int k = 0; k < m->n_leaves; k++)
        masses[k] = c < end && c->panel == m->leaves[k] ? c++->mass : (nodal){0};
    if (c < end) return 0;
    if (!m->has_bands) find_bands(&a->rule, f, m);
    int taken = 0;
    for (nodal *old; taken < count && step_leaves(f, masses, next); taken++)
        old = masses, masses = next, next = old;
    if (!taken) return 0;
    f->n_components = 0;
    for (int k = 0; k < m->n_leaves; k++) add_component(f, m->leaves[k], masses + k);
    f->work += taken * m->n_leaves * (10 + 0.3 * m->n_leaves);
    if (!f->n_components) give_up_filter(f);
    return taken;
}
