"""Stochastic approximation EM: the loop, its simulation steps and its update."""
