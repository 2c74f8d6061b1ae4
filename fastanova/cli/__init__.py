"""The ``fastanova`` command: files in, files out, and the public API between."""
