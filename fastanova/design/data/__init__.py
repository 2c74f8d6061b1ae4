"""Frames and arrays become columns, labels and a ``Sample``."""
