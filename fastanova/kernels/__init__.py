"""Numba kernels: arrays in, arrays filled. They allocate nothing and raise nothing."""
