"""The entry points that make or open a `Fit` or a posterior."""
