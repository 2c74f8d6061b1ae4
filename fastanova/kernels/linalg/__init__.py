"""Gram matrices, Cholesky factors, triangular solves, and the tolerances."""
