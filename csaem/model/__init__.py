"""Model text, then statements, equations, structure, and at last a tape for the engine."""
