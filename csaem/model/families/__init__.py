"""The distributions of measurements, effects and priors."""
