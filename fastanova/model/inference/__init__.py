"""From a ``FitState`` to sums of squares, standard errors and tests."""
