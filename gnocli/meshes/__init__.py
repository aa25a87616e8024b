"""Mesh types, mesh files and geometry. Does not import torch."""
