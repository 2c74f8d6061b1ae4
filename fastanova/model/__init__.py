"""Fits, and every table and test that is derived from them."""
