/* Every kernel, gathered into one table. Each isa_*.c compiles this for its own vector width. */
#include "climb.h"
#include "complete.h"
#include "integrate.h"
#include "likelihood.h"
#include "metropolis.h"
#include "population.h"
#include "random.h"
#include "simulate.h"
#include "tape.h"

const cs_kernels TABLE = {
    .name = TABLE_NAME,
    .apply = apply,
    .draw = draw,
    .conditional = conditional,
    .predict = predict,
    .simulate = simulate,
    .effects = effects,
    .carry = carry,
    .metropolis = metropolis,
    .complete = complete,
    .climb = climb,
    .integrate = integrate,
};
