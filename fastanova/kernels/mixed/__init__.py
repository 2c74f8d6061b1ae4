"""Variance components by restricted maximum likelihood (REML)."""
