"""Draws tables of diagnostics on Matplotlib axes."""
