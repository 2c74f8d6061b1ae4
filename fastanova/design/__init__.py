"""Check all input, and turn formulas, frames and arrays into a ``Design`` and a ``Sample``."""
