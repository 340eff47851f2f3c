"""A fit as HTML."""
