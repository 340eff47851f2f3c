"""From a model's text to its statements."""
