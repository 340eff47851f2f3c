"""The marginal log-likelihood and its derivatives, each with an estimate of its error."""
