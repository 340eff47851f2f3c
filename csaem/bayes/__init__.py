"""Posterior sampling, whole or in shards."""
