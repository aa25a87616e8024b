"""A model's errors on solved cases."""
