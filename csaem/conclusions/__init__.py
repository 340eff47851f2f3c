"""What follows from fits: derived quantities, tests, profiles, bootstraps and studies."""
