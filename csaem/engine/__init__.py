"""Typed Cython over the kernels, and a model and table laid out for them."""
