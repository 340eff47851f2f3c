"""SAEM to get near the maximum, and the finish to reach it and prove it."""
