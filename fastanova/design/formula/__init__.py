"""A formula's text becomes terms, without any data."""
