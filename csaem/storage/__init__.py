"""Files that csaem writes: saved work, checkpoints and tables."""
