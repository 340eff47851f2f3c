"""Typed Cython over the C kernels in src_c. Nothing here knows about model text or tables."""
