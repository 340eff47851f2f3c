// examples/ou.sde for TMB, for subjects that share evenly spaced times. The path is integrated out
// by a Kalman filter if `path` is empty, and otherwise by Laplace's method along with the effects.
#include <TMB.hpp>

template <class Type>
Type objective_function<Type>::operator()() {
    DATA_MATRIX(y);  // times by subjects
    DATA_SCALAR(gap);
    PARAMETER(log_tau);
    PARAMETER(k);
    PARAMETER_VECTOR(log_spread);  // w_tau, w_k, gamma, sigma
    PARAMETER_VECTOR(own_log_tau);
    PARAMETER_VECTOR(own_k);
    PARAMETER_MATRIX(path);

    vector<Type> spread = exp(log_spread);
    Type gamma = spread(2), sigma = spread(3);
    Type cost = -dnorm(own_log_tau, log_tau, spread(0), true).sum();
    cost -= dnorm(own_k, k, spread(1), true).sum();
    for (int subject = 0; subject < y.cols(); subject++) {
        Type tau = exp(own_log_tau(subject)), decay = exp(-gap / tau);
        Type input = own_k(subject) * tau * (1 - decay);
        Type noise = gamma * gamma * tau * (1 - decay * decay) / 2, noise_sd = sqrt(noise);
        Type level = 0, variance = 0;
        for (int row = 0; row < y.rows(); row++) {
            Type expected = decay * level + input, seen = y(row, subject);
            if (path.size()) {
                level = path(row, subject);
                cost -= dnorm(level, expected, noise_sd, true) + dnorm(seen, level, sigma, true);
            } else {
                variance = decay * decay * variance + noise;
                Type total = variance + sigma * sigma, gain = variance / total;
                cost -= dnorm(seen, expected, sqrt(total), true);
                level = expected + gain * (seen - expected);
                variance *= 1 - gain;
            }
        }
    }
    return cost;
}
