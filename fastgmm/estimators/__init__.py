"""The public classes: parameters, input checks and fitted attributes."""
