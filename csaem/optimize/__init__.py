"""Maximises any `Likelihood`, and gathers the evidence that the result is a maximum."""
