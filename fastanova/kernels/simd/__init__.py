"""Building blocks of the kernels: compilation, vectors, array views and double-double."""
