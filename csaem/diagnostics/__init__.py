"""Whether a model fits: predictions, residuals, predictive checks, plots and the report."""
