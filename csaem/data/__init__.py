"""A file, then a checked table, then the packed events that the engine walks through."""
