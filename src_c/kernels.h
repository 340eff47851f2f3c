/* Every kernel, gathered into one table. Each isa_*.c compiles this for its own vector width. */
#include "climb.h"
#include "complete.h"
#include "ffbs.h"
#include "filtering.h"
#include "foresee.h"
#include "gibbs.h"
#include "integrate.h"
#include "likelihood.h"
#include "metropolis.h"
#include "openings.h"
#include "paths.h"
#include "population.h"
#include "posterior.h"
#include "radii.h"
#include "random.h"
#include "resample.h"
#include "scalar_paths.h"
#include "simulate.h"
#include "tape.h"

const cs_kernels TABLE = {
    .name = TABLE_NAME,
    .apply = apply,
    .draw = draw,
    .scalar_steps = scalar_steps,
    .scalar_paths = scalar_paths,
    .resample_systematic = resample_systematic,
    .resample_multinomial = resample_multinomial,
    .conditional = conditional,
    .predict = predict,
    .simulate = simulate,
    .particle_filter = particle_filter,
    .draw_paths = draw_paths,
    .foresee = foresee,
    .gibbs = gibbs,
    .effects = effects,
    .carry = carry,
    .metropolis = metropolis,
    .complete = complete,
    .climb = climb,
    .integrate = integrate,
    .sample_posterior = sample_posterior,
    .sample_angles = sample_angles,
};
