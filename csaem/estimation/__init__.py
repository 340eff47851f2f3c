"""From a start to a record of estimates, by way of each stage of a fit."""
