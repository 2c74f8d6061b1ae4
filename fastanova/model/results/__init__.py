"""The result classes ``Fit``, ``Test`` and ``AnovaTable``, and the functions that return them."""
