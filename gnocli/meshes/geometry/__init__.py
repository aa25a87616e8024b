"""Quantities computed from a mesh: topology, boundary, distances and curvature."""
