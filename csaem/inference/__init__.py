"""Derived quantities, comparisons, profiles, bootstraps and studies."""
