"""Bootstraps and permutation tests, whose resamples all responses share."""
