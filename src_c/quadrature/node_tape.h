/* Runs the tape at the nodes of one filter.
 *
 * The model splits a step, and each measurement's density, in two sections. The first is free of
 * the noisy state, and runs on the filters' own block. Its results are all that the second needs
 * besides that state, so they can be kept for later, and they tell whether a step is the same as
 * the last.
 */
#pragma once
#include "quadrature/densities.h"
#include "tape/block.h"

enum { PANELS_AT_ONCE = LANES / NODES };

typedef struct {
    const cs_program *program;
    lanes *registers;
    nodal *state;
} node_tape;

static void open_node_tape(node_tape *t, const block *b) {
    const cs_program *p = t->program = b->program;
    t->registers = SCRATCH(b->worker, lanes, p->n_registers);
    t->state = (nodal *)(t->registers + (b->states - b->registers));
    ptrdiff_t constants = b->origins + p->n_closed - b->registers;
    memcpy(t->registers + constants, b->registers + constants,
           sizeof(lanes) * (size_t)p->n_constants);
}

/* The first section must have been run. */
INLINE void keep_inputs(const block *b, int section, int lane, double *inputs) {
    const cs_section *first = b->program->sections + section;
    for (int i = 0; i < first->n_results; i++)
        inputs[i] = b->registers[first->results[i]].lane[lane];
}

/* Runs so many instructions of the section after the given one, on so many panels of `state`. */
INLINE void run_at_nodes(node_tape *t, int section, int n_code, const double *inputs,
                         int n_panels) {
    const cs_section *first = t->program->sections + section;
    int n_vectors = n_panels * PANEL_VECTORS;
    for (int i = 0; i < first->n_results; i++)
        for (int v = 0; v < n_vectors; v++) t->registers[first->results[i]].v[v] = splat(inputs[i]);
    interpret(first[1].code, n_code, t->registers, FIRST_VECTORS(n_vectors));
}

/* How many of those instructions it takes to reach a result. A tail costs far more than the density
 * that comes before it. */
INLINE int code_for(const node_tape *t, int section, int result) {
    const cs_section *s = t->program->sections + section + 1;
    int count = s->n_code;
    while (count && s->code[count - 1].out != s->results[result]) count--;
    return count;
}

INLINE const nodal *result_at_nodes(const node_tape *t, int section, int result) {
    return (const nodal *)(t->registers + t->program->sections[section + 1].results[result]);
}
