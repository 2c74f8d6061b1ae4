"""What every kernel is written with: the compiler, vectors, views and double-double."""
