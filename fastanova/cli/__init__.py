"""The ``fastanova`` command, which reads files, calls the public API and writes files."""
