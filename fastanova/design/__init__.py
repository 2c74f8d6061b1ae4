"""The one gate for input: formulas, frames and arrays become a ``Design`` and a ``Sample``."""
