"""What users hold: ``Fit``, ``Test`` and ``AnovaTable``, and how they print."""
