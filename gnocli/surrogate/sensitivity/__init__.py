"""Derivatives of quantities by the parameters and by the shape."""
