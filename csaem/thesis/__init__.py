"""What only the published recipes of the thesis need."""
