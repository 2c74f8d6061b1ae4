"""Permutation tests and bootstraps."""
