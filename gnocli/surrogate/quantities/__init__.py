"""Scalar quantities computed from fields."""
