"""What every layer uses: errors, options, seeds, progress and the compiled kernels."""
