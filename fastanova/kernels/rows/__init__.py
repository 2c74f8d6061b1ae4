"""What goes back to the rows of a fit: residuals, influence and diagnostics."""
