/* The engine's interface: plain structs, and one table of kernels per instruction set.
 *
 * A lane is a chain, a quadrature node or a simulated path. Effects are always the independent
 * standard normal deviates `eta`; the model's tape turns them into individual parameters.
 * Arrays are C-ordered, with the shapes that the comments give.
 */
#ifndef CS_ENGINE_H
#define CS_ENGINE_H

#include <stdint.h>

#include "threads.h"

/* The tape's operations. The position in this list is the opcode. */
#define CS_OPERATIONS(X)                                                                          \
    X(add) X(sub) X(mul) X(div) X(neg) X(pow) X(sqrt) X(abs) X(min) X(max) X(lt) X(le) X(eq)      \
    X(where) X(exp) X(expm1) X(log) X(log1p) X(sin) X(cos) X(tan) X(asin) X(acos) X(atan) X(sinh) \
    X(cosh) X(tanh) X(erf) X(floor)

typedef struct {
    int32_t op, out, a, b, c;
} cs_instruction;

/* Straight-line code, and the registers in which it leaves its results. */
typedef struct {
    const cs_instruction *code;
    const int32_t *results;
    int32_t n_code, n_results;
} cs_section;

/* With d effects and n states, of which the first m are noisy, the sections' results are: */
enum {
    CS_SUBJECT,     /* none: the work that every later section shares */
    CS_POPULATION,  /* mean[d], root[d][d]: the effects are mean + root * eta; stands alone */
    CS_EFFECTS,     /* the effects on their declared scales */
    CS_START,       /* mean[n], covariance[m][m] */
    CS_SWITCHES,    /* the times at which the dynamics jump */
    CS_DYNAMICS,    /* slope[n][n], offset[n], diffusion[m][m] */
    CS_MEASUREMENT, /* location, scale, gradient[m]; one section per output */
};

/* Registers hold, in order: parameters, eta, fixed covariates, varying covariates, time, states,
 * constants, and intermediate values. */
typedef struct {
    int32_t n_parameters, n_effects, n_fixed, n_varying, n_states, n_noisy, n_outputs;
    int32_t n_constants, n_registers;
    int32_t steady;    /* the dynamics are the same in every interval of a subject */
    int32_t discrete;  /* they are one unit of time's F, c and Q */
    int32_t nonlinear; /* and these use the states, which must then be known and not merely normal */
    const double *constants;
    const cs_section *sections;
} cs_program;

typedef struct {
    int64_t n_subjects;
    const int64_t *first_row; /* [subjects + 1] */
    const double *start_time; /* [subjects] */
    const double *fixed;      /* [subjects][n_fixed] */
    const double *time;       /* [rows] */
    const double *gap;        /* [rows], since the previous row or the start */
    const double *varying;    /* [rows][n_varying] */
    const double *values;     /* [rows][n_outputs], on the normal scale; NaN if missing */
} cs_events;

typedef struct {
    cs_program program;
    cs_events events;
    cs_crew crew;
} cs_problem;

/* Parameter vectors at which to evaluate one set of draws. The points of a group differ from its
 * anchor only in the effects' distribution, so they share one run of the filter. Point 0 is the
 * anchor of group 0, and the point that the draws belong to. */
typedef struct {
    int32_t count, n_groups;
    const double *theta;  /* [count][n_parameters] */
    const int32_t *group; /* [count] */
    const double *anchor; /* [n_groups][n_parameters] */
    const double *guide;  /* like `anchor`, with only the changes that move a peak; or NULL */
} cs_points;

/* Normal approximations to the peaks of each subject's posterior, the main one first. */
typedef struct {
    int32_t count;
    const double *centre;   /* [subjects][count][d] */
    const double *root;     /* [subjects][count][d][d], lower Cholesky factors */
    const double *log_mass; /* [subjects][count]; -inf where a subject has fewer peaks */
} cs_peaks;

/* Nodes for integrating over a standardised peak. Without weights, the nodes lie in the unit cube
 * and each subject scrambles them by `key` into heavy-tailed importance draws. */
typedef struct {
    int32_t count;
    const double *nodes;      /* [d][count] */
    const double *log_weight; /* [count], or NULL */
    uint64_t key;
} cs_rule;

typedef struct {
    int32_t count;  /* per subject */
    double *eta;    /* [subjects][count][d] */
    double *spread; /* [subjects][count][d][d]: a proposal adds spread * z */
    double *loglik; /* [subjects][count], given the effects */
} cs_chains;

typedef struct {
    int32_t count, is_guided;
    double threshold; /* the effective share of the particles below which they are resampled */
    uint64_t key;
    double *loglik;    /* [subjects] */
    double *summaries; /* [rows][n + 1]: the states' means, and the effective number; or NULL */
    double *path;      /* [rows][n + d]: one draw of the states and eta; or NULL */
} cs_particles;

/* Kernels that return int return a cs_status. Each is described where it is defined. */
typedef struct {
    const char *name;
    void (*apply)(int32_t op, int64_t n, const double *a, const double *b, const double *c,
                  double *out);
    void (*draw)(uint64_t key, int normal, int64_t n, double *out);
    void (*scalar_steps)(const double *system, int64_t n, const double *gap, double *steps);
    void (*scalar_paths)(double start, int64_t n_steps, const double *steps, uint64_t key,
                         int64_t n_paths, double *paths);
    void (*resample_systematic)(int32_t n, const double *running, double u, int32_t count,
                                int32_t *ancestors);
    void (*resample_multinomial)(int32_t n, const double *running, const double *uniforms,
                                 int32_t count, int32_t *ancestors);
    int (*conditional)(const cs_problem *, const double *theta, int32_t count, const double *eta,
                       double *loglik);
    int (*predict)(const cs_problem *, const double *theta, const double *eta, double *moments);
    int (*simulate)(const cs_problem *, const double *theta, const double *eta, uint64_t key,
                    double *states, double *moments);
    int (*particle_filter)(const cs_problem *, const double *theta, const cs_particles *);
    int (*effects)(const cs_problem *, const double *theta, const double *eta, double *values);
    int (*carry)(const cs_problem *, const double *from, const double *to, int32_t count,
                 double *eta);
    int (*metropolis)(const cs_problem *, const double *theta, const cs_chains *, int32_t steps,
                      double adaptation, uint64_t key);
    int (*complete)(const cs_problem *, const cs_points *, int32_t count, const double *eta,
                    double *total);
    int (*climb)(const cs_problem *, const double *theta, int64_t n, const int64_t *subjects,
                 double *centre, double *root, double *height);
    int (*integrate)(const cs_problem *, const cs_points *, const cs_peaks *,
                     const double *reshape, const cs_rule *, int64_t n, const int64_t *which,
                     double *loglik, double *moments);
} cs_kernels;

/* The instruction sets that this processor runs, fastest first; NULL after the last. */
const cs_kernels *cs_supported_kernels(int index);

/* NULL after the last. */
const char *cs_operation_name(int op);

#endif
