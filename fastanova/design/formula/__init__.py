"""Parse a formula into terms, without any data."""
