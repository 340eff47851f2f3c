/* Cholesky factors of one small matrix at a time. All matrices are d by d. */
#pragma once
#include "simd/vector.h"

/* Overwrites `a` with its lower factor. Returns 0 if it is not positive definite. */
static int cholesky(int d, double *a) {
    for (int i = 0; i < d; i++) {
        for (int j = 0; j <= i; j++) {
            double rest = a[i * d + j];
            for (int k = 0; k < j; k++) rest -= a[i * d + k] * a[j * d + k];
            if (j == i && !(rest > 0 && rest < INFINITY)) return 0;
            a[i * d + j] = j < i ? rest / a[j * d + j] : sqrt(rest);
        }
        for (int j = i + 1; j < d; j++) a[i * d + j] = 0;
    }
    return 1;
}

/* Overwrites x with the solution of lower * solution = x. */
static void solve_lower(int d, const double *lower, double *x) {
    for (int i = 0; i < d; i++) {
        for (int k = 0; k < i; k++) x[i] -= lower[i * d + k] * x[k];
        x[i] /= lower[i * d + i];
    }
}

/* The same with the transpose of `lower`. */
static void solve_upper(int d, const double *lower, double *x) {
    for (int i = d - 1; i >= 0; i--) {
        for (int k = i + 1; k < d; k++) x[i] -= lower[k * d + i] * x[k];
        x[i] /= lower[i * d + i];
    }
}

static double log_determinant(int d, const double *lower) {
    double total = 0;
    for (int i = 0; i < d; i++) total += log(lower[i * d + i]);
    return total;
}

static double dot(int d, const double *x, const double *y) {
    double total = 0;
    for (int i = 0; i < d; i++) total += x[i] * y[i];
    return total;
}
