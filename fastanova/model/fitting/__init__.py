"""Fit a ``Sample`` to give ``Stats``, by the fastest route that is accurate."""
