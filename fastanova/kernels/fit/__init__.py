"""Least squares, by routes from the fastest to the most precise."""
