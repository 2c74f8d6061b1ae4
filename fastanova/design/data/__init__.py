"""Turn frames and arrays into columns, labels and a ``Sample``."""
