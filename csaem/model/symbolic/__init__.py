"""The graph of expressions, its derivatives, and the program that it becomes."""
