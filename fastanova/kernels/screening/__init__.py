"""Scans of pairs, and searches among models."""
