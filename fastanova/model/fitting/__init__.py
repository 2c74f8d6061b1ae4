"""A ``Sample`` becomes ``Stats``, by the fastest route that is accurate."""
