"""Kernels as JAX functions: the decorator, the primitive, compilation and the launch."""
