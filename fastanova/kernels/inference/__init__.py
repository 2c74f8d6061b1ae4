"""Hypotheses as directions, and their classical and robust Wald statistics."""
