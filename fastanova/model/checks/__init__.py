"""Predictions, residuals, influence, diagnostics and lack of fit."""
