"""Tails of distributions, piecewise polynomials and random draws."""
