"""Generators of example problems, each with its solver."""
