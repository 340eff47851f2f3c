"""Gives each column of a table its role in a model."""
